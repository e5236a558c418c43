-- Changes one setting of a stream or of a partition. It always writes, which WAIT needs.
-- flags: allow-oom
-- requires: check_format, expected_partitions, now, record_version
-- keys: meta
-- ARGV[1]  field
-- ARGV[2]  value
-- ARGV[3]  1 to enable trimming
-- Returns the stored partition count, or nil.
expected_partitions = redis.call('HGET', meta, 'partitions')
local first_group_at = check_format('first_group_at')
redis.call('HSET', meta, ARGV[1], ARGV[2])
record_version()
if ARGV[3] == '1' and redis.call('HSETNX', meta, 'published', 1) == 1 and first_group_at then
  -- Restart the grace period: the other retention setting may be about to follow.
  redis.call('HSET', meta, 'first_group_at', now())
end
return expected_partitions
