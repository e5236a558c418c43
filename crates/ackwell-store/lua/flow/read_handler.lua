-- Reads the state of a handler, and of its keys that hold a permit or have a control or a record.
-- requires: count_key_permits, get_permit_holders, now, to_map, unpack_record
-- keys: permits, flow, flow_expiries, controls
-- ARGV[1]   the handler's scope
-- ARGV[2..] the keys whose records to read. With none, it reads up to a limit
-- Returns a MessagePack map for `HandlerSnapshot`.
local scope, MAX_RECORDS = ARGV[1], 2000
local key_prefix, pause_prefix = scope .. '\n', string.match(scope, '\n.*') .. '\n'
local holders, snapshots_by_key = get_permit_holders(), {}
local snapshot = { now_ms = now(), call_count = 0, keys = {} }

-- Returns the snapshot of the key that `field` names after `prefix`, or a table to discard.
local function get_key_snapshot(field, prefix)
  if string.sub(field, 1, #prefix) ~= prefix then return {} end
  local key = string.sub(field, #prefix + 1)
  if not snapshots_by_key[key] then
    snapshots_by_key[key] = { key = key }
    table.insert(snapshot.keys, snapshots_by_key[key])
  end
  return snapshots_by_key[key]
end

local function read_state(field)
  local state = unpack_record(redis.call('HGET', flow, field)) or {}
  local paused_until = (state.paused_until or 0) > now() and state.paused_until or nil
  if not (paused_until or state.opened_at or state.ramp) then return nil end
  return { paused_until = paused_until, opened_at = state.opened_at, probe_at = state.probe_at, ramp = state.ramp }
end

for _, holder in pairs(holders) do
  if holder.scope == scope then snapshot.call_count = snapshot.call_count + holder.call_count end
end
for field, value in pairs(to_map(redis.call('HGETALL', permits))) do
  local count = field ~= 'holders' and count_key_permits(value, holders) or 0
  if count > 0 then get_key_snapshot(field, key_prefix).permit_count = count end
end
for field, value in pairs(to_map(redis.call('HGETALL', controls))) do
  get_key_snapshot(field, pause_prefix).paused_at = tonumber(value)
  get_key_snapshot(field, key_prefix).limits = unpack_record(value)
end
snapshot.limits, snapshot.state = unpack_record(redis.call('HGET', controls, scope)), read_state(scope)

local fields = ARGV[2] and {} or redis.call('ZRANGE', flow_expiries, 0, MAX_RECORDS - 1, 'REV')
snapshot.has_more_keys = #fields == MAX_RECORDS
for index = 2, #ARGV do fields[#fields + 1] = key_prefix .. ARGV[index] end
for _, field in ipairs(fields) do
  local state = read_state(field)
  if state then get_key_snapshot(field, key_prefix).state = state end
end
return cmsgpack.pack(snapshot)
