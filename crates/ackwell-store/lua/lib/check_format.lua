-- requires: expected_partitions, raise_partition_error, stored_version
-- keys: main, meta
-- Fails if the stream has an unknown format version or another partition count. Returns the values of
-- the given fields of `meta`.
local function check_format(...)
  local values = redis.call('HMGET', meta, 'version', 'partitions', ...)
  stored_version = values[1]
  if stored_version and stored_version ~= '1' and stored_version ~= '2' then
    error({ err = string.format('AWFORMAT stores %q in format version %q, and this release reads '
      .. 'versions 1 and 2. Use the release of Ackwell that wrote it', main, stored_version) })
  elseif values[2] and values[2] ~= expected_partitions then
    raise_partition_error(values[2])
  end
  return unpack(values, 3)
end
