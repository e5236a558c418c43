-- requires: expected_partitions, record_version
-- keys: meta
-- Records the stream's format, and enables trimming.
local function mark_published()
  redis.call('HSET', meta, 'partitions', expected_partitions, 'published', 1)
  record_version()
end
