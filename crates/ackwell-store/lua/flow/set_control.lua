-- Changes one of an operator's controls.
-- flags: allow-oom
-- requires: flow_state, now, unpack_record, write_noop
-- keys: controls, flow
-- ARGV[1]  'pause', 'resume', 'override' or 'clear'
-- ARGV[2]  the control's field
-- ARGV[3]  for 'resume', the key's field in `flow`; for 'override', a MessagePack map of limits
-- Returns whether it changed anything.
local action, field = ARGV[1], ARGV[2]
write_noop()
if action == 'pause' then return redis.call('HSETNX', controls, field, string.format('%d', now())) end
if action == 'override' then
  local limits = unpack_record(redis.call('HGET', controls, field)) or {}
  for name, value in pairs(cmsgpack.unpack(ARGV[3])) do limits[name] = value end
  redis.call('HSET', controls, field, cmsgpack.pack(limits))
  return true
end
local has_changed = redis.call('HDEL', controls, field) == 1
local state = action == 'resume' and unpack_record(redis.call('HGET', flow, ARGV[3]))
if state and (state.opened_at or (state.paused_until or 0) > now()) then
  flow_state.remove(ARGV[3])
  has_changed = true
end
return has_changed
