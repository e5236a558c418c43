-- requires: expected_partitions, record_version, raise_partition_error
-- keys: main, meta
-- Records the partition count of a stream that has none.
local function declare_partitions()
  -- Entries that another program has added to the unpartitioned key would never be read.
  if redis.call('EXISTS', main) == 1 then raise_partition_error('1') end
  redis.call('HSET', meta, 'partitions', expected_partitions)
  record_version()
end
