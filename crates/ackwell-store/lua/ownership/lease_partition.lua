-- Acquires, renews or releases an ordered group's lease on a partition.
-- flags: allow-oom
-- requires: count_isolated_crashes, get_groups, get_heartbeats, get_tries, is_entry_pending, lanes, observe_owner
-- requires: wake_workers, write_heartbeat
-- keys: settings, tries, checkpoint
-- ARGV[1]   group
-- ARGV[2]   consumer
-- ARGV[3]   its state
-- ARGV[4]   1 if it should own the partition
-- ARGV[5]   the token of its current epoch, or ''
-- ARGV[6]   the token for a new epoch
-- ARGV[7]   1 if it has no entry of the partition in flight
-- ARGV[8]   an owner's heartbeat that it has seen unchanged for a whole lease, or ''
-- ARGV[9]   1 if it has settled all that may have crashed the previous owner
-- ARGV[10]  the token of the epoch that ARGV[11] is from, or ''
-- ARGV[11]  a checkpoint, or '' to remove it
-- Returns `{is_owner, has_epoch, is_paused, is_joined}`; `{heartbeat, lease_ms}` of another owner; and for a new
-- epoch `{consecutive crashes, each lane's last delivered id, checkpoint}`.
local group, consumer, token, new_token = ARGV[1], ARGV[2], ARGV[5], ARGV[6]
local is_idle, expired_heartbeat, has_recovered = ARGV[7] == '1', ARGV[8], ARGV[9] == '1'

write_heartbeat(consumer, ARGV[3])
local owner, stored_token, is_paused, isolated_entry, is_joined, crash_count =
  unpack(redis.call('HMGET', settings, 'owner', 'token', 'paused', 'suspect', 'lease_ms', 'crashes'))
local is_assigned = ARGV[4] == '1' and not is_paused
crash_count = tonumber(crash_count) or 0

if owner == consumer and ARGV[10] == stored_token then
  if ARGV[11] == '' then redis.call('DEL', checkpoint) else redis.call('HSET', checkpoint, 'keys', ARGV[11]) end
end

local has_other_owner = owner and owner ~= consumer
local observed_owner, owner_heartbeat = false, nil
if has_other_owner then observed_owner, owner_heartbeat = observe_owner(owner) end

local function record_crash()
  crash_count = crash_count + 1
  redis.call('HSET', settings, 'crashes', crash_count)
  if isolated_entry and is_entry_pending(group, isolated_entry) then
    local record = get_tries(isolated_entry)
    record.isolated_crashes = count_isolated_crashes(record.isolated_crashes, record.crashes) + 1
    record.attempts, record.crash_count = record.attempts + 1, math.max(crash_count, record.crash_count or 0)
    redis.call('HSET', tries, isolated_entry, cmsgpack.pack(record))
  end
end

local function begin_epoch()
  for _, heartbeat in pairs(get_heartbeats()) do
    -- An unordered worker owns its entries one by one.
    if heartbeat.is_live and heartbeat.mode == '' then return false end
  end
  local delivered_ids = {}
  for i, lane in ipairs(lanes) do
    delivered_ids[i] = (get_groups(lane)[group] or {})['last-delivered-id']
    if not delivered_ids[i] then
      is_joined = false
      return false
    end
  end
  if has_other_owner then
    if not owner_heartbeat.is_stopping then record_crash() end
    redis.call('HDEL', settings, 'suspect')
  end
  owner = consumer
  redis.call('HSET', settings, 'ordered', 1, 'owner', owner, 'token', new_token, 'delivered', cmsgpack.pack(delivered_ids))
  return { crash_count, delivered_ids, redis.call('HGET', checkpoint, 'keys') }
end

local epoch = false
if owner ~= consumer then
  -- Redis's clock can step, so only the caller's monotonic clock can say that a lease has run out.
  local is_free = not owner or observed_owner[1] == expired_heartbeat
  epoch = is_assigned and is_idle and is_free and begin_epoch()
elseif token ~= stored_token then
  epoch = is_assigned and begin_epoch()
  if not epoch and token == '' and is_idle then
    owner = false
    redis.call('HDEL', settings, 'owner', 'token', 'suspect')
    wake_workers()
  end
elseif has_recovered and crash_count > 0 then
  redis.call('HDEL', settings, 'crashes')
end

local is_owner = owner == consumer
local has_epoch = is_owner and (epoch or token == stored_token)
return {
  { is_owner, has_epoch and 1, is_paused and 1, is_joined and 1 },
  not is_owner and observed_owner,
  epoch,
}
