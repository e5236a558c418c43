-- Writes a consumer's heartbeat in several partitions of an ordered group. It changes no ownership.
-- flags: allow-oom
-- requires: observe_owner, write_heartbeat
-- keys: settings, consumers
-- KEYS      end with each partition's `settings` and `consumers`
-- ARGV[1]   consumer
-- ARGV[2]   its state
-- ARGV[3..] for each partition: the token of its current epoch or '', and 1 if it should own the partition
-- Returns for each partition what `lease_partition` would, or false if that script has more to do.
local consumer, partition_count = ARGV[1], (#ARGV - 2) / 2
local first_key_index = #KEYS - 2 * partition_count + 1

local function renew_partition(token, is_assigned)
  local owner, stored_token, is_paused, is_joined, crash_count =
    unpack(redis.call('HMGET', settings, 'owner', 'token', 'paused', 'lease_ms', 'crashes'))
  local is_owner = owner == consumer
  if is_owner and (token ~= stored_token or crash_count) then return false end
  if not is_owner and is_assigned and not is_paused then return false end
  write_heartbeat(consumer, ARGV[2])
  local other_owner = not is_owner and owner and (observe_owner(owner))
  return { { is_owner, is_owner, is_paused and 1, is_joined and 1 }, other_owner, false }
end

local replies = {}
for index = 0, partition_count - 1 do
  -- The libraries use these variables too.
  settings, consumers = KEYS[first_key_index + 2 * index], KEYS[first_key_index + 2 * index + 1]
  replies[index + 1] = renew_partition(ARGV[3 + 2 * index], ARGV[4 + 2 * index] == '1')
end
return replies
