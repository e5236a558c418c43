-- Acknowledges entries of an ordered group, if the consumer still owns the partition.
-- flags: allow-oom
-- requires: is_partition_owner, lanes_by_name, now
-- keys: settings, tries
-- ARGV[1]   group
-- ARGV[2]   consumer
-- ARGV[3]   lane
-- ARGV[4..] entry ids
-- Returns whether it owned the partition and all were pending.
local group, consumer, lane_name = ARGV[1], ARGV[2], ARGV[3]
if not is_partition_owner(consumer) then return false end
local acknowledged_count = 0
for index = 4, #ARGV, 4000 do
  local last_index = math.min(index + 3999, #ARGV)
  acknowledged_count = acknowledged_count
    + redis.call('XACK', lanes_by_name[lane_name], group, unpack(ARGV, index, last_index))
end
if redis.call('EXISTS', tries) == 1 then
  for index = 4, #ARGV do redis.call('HDEL', tries, lane_name .. ' ' .. ARGV[index]) end
end
-- WAIT covers only what its connection wrote, and a resend may have written nothing.
redis.call('HSET', settings, 'settled_at', now())
return acknowledged_count == #ARGV - 3
