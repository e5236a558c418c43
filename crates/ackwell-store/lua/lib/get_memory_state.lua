-- constants: BATCH_BYTES, FULL_MEMORY_RATIO
-- Returns 'available'; 'low' above FULL_MEMORY_RATIO of `maxmemory`; 'exhausted' if also a publish may be
-- refused, which happens before the last byte is used; or 'unknown' if INFO is denied.
local function get_memory_state()
  local info = redis.pcall('INFO', 'memory')
  local used_bytes = type(info) == 'string' and tonumber(string.match(info, 'used_memory:(%d+)'))
  if not used_bytes then return 'unknown' end
  local max_bytes = tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
  if max_bytes == 0 or used_bytes <= FULL_MEMORY_RATIO * max_bytes then return 'available' end
  -- A cache keeps a shared server at its limit, and Redis evicts it before refusing a write.
  if string.find(info, 'maxmemory_policy:volatile', 1, true)
    and string.find(redis.call('INFO', 'keyspace'), ',expires=[1-9]') then
    return 'available'
  end
  return max_bytes - used_bytes < 2 * BATCH_BYTES and 'exhausted' or 'low'
end
