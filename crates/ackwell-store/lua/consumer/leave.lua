-- Removes a consumer, unless it still owns entries: those are left for a reclaimer.
-- flags: allow-oom
-- requires: all_lanes, get_groups, get_pending, is_partition_owner, record_owned_count, wake_workers
-- keys: settings, consumers, outbox
-- ARGV[1]  group
-- ARGV[2]  consumer
-- ARGV[3]  1 to keep its heartbeat, whose expiry sends reclaimers to the other partitions
-- Returns whether it left nothing behind.
local group, consumer, keeps_heartbeat = ARGV[1], ARGV[2], ARGV[3] == '1'
redis.call('HDEL', settings, 'runs:' .. consumer)
if is_partition_owner(consumer) then redis.call('HDEL', settings, 'owner', 'token', 'suspect') end
if redis.call('HEXISTS', settings, 'ordered') == 1 then wake_workers() end
-- No worker may remain to recount after this one's last acknowledgements.
record_owned_count(group)
for _, lane in ipairs(all_lanes) do
  -- DELCONSUMER would discard them.
  if get_pending(lane, group, '-', '+', 1, consumer)[1] then return false end
end
for _, lane in ipairs(all_lanes) do
  if get_groups(lane)[group] then redis.call('XGROUP', 'DELCONSUMER', lane, group, consumer) end
end
if not keeps_heartbeat then redis.call('HDEL', consumers, consumer) end
return redis.call('XLEN', outbox) == 0
