-- Records that a poison candidate is about to run.
-- flags: allow-oom
-- requires: get_owned_entry, lanes_by_name, record_candidate
-- keys: settings
-- ARGV[1]  group
-- ARGV[2]  consumer
-- ARGV[3]  1 if the group is ordered
-- ARGV[4]  lane
-- ARGV[5]  entry id
-- ARGV[6]  message id
-- ARGV[7]  1 if it is its process's only candidate, so that a crash now is charged to it
-- Returns whether the consumer still owns it.
local group, consumer, is_ordered, lane_name, id = ARGV[1], ARGV[2], ARGV[3] == '1', ARGV[4], ARGV[5]
if not get_owned_entry(group, consumer, is_ordered, lane_name, id) then return false end
record_candidate(ARGV[6])
if ARGV[7] ~= '1' then return true end
if is_ordered then
  redis.call('HSET', settings, 'suspect', lane_name .. ' ' .. id)
else
  -- No other entry of ours reaches a delivery count of 2.
  redis.pcall('XCLAIM', lanes_by_name[lane_name], group, consumer, 0, id, 'RETRYCOUNT', 2, 'JUSTID')
end
return true
