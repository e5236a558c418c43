-- requires: find_large_entry, pad_id, sum_sizes
-- Returns the entries after `after` and up to `last`, until there are `limit` or about `max_bytes`,
-- whether there may be more, and their bytes. XRANGE has no limit in bytes, so each call stops at
-- the next entry known to be large. Other programs record no sizes, so calls also start small.
local function read_range(key, after, last, limit, max_bytes)
  local entries, count, bytes, largest_size, step = {}, 0, 0, 1, 1
  local padded_last, large_id = pad_id(last), find_large_entry(key, after)
  if pad_id(after) >= padded_last then return entries, false, bytes end
  while count < limit and bytes < max_bytes do
    local range_end = large_id and large_id < padded_last and large_id or last
    local chunk_size = math.min(step, limit - count)
    local chunk = redis.call('XRANGE', key, '(' .. after, range_end, 'COUNT', chunk_size)
    for i = 1, #chunk do
      local size = sum_sizes(chunk[i][2])
      entries[count + i], bytes, after = chunk[i], bytes + size, chunk[i][1]
      if size > largest_size then largest_size = size end
    end
    count = count + #chunk
    if #chunk < chunk_size or after == last then
      if range_end == last then return entries, false, bytes end
      after, large_id = range_end, find_large_entry(key, range_end)
    end
    step = math.max(1, math.min(2 * step, 32, math.floor((max_bytes - bytes) / largest_size)))
  end
  return entries, true, bytes
end
