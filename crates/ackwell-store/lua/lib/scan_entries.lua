-- requires: sum_sizes
-- constants: BATCH_BYTES, MAX_ENTRY_ID
-- Counts the entries between `after_id` and `before_id`, both exclusive, from the newest. A nil
-- `before_id` is the end of the lane. It stops at `max_count` entries, or earlier if they are large.
-- Returns {count, bytes, is_complete, cursor}, where `cursor` is the next call's `before_id`.
local function scan_entries(lane, after_id, before_id, max_count)
  local scan = { count = 0, bytes = 0, cursor = before_id, is_complete = after_id == MAX_ENTRY_ID }
  local max_bytes = math.min(BATCH_BYTES, 4096 * max_count)
  -- XREVRANGE has no limit in bytes, so the chunk size starts small and follows the entry size.
  local chunk_size, largest_size = 1, 1
  while not scan.is_complete and scan.count < max_count and scan.bytes < max_bytes do
    local range_end = scan.cursor and '(' .. scan.cursor or '+'
    local chunk = redis.call('XREVRANGE', lane, range_end, '(' .. after_id, 'COUNT', chunk_size)
    for _, entry in ipairs(chunk) do
      local size = sum_sizes(entry[2])
      scan.cursor, scan.bytes, largest_size = entry[1], scan.bytes + size, math.max(largest_size, size)
    end
    scan.count, scan.is_complete = scan.count + #chunk, #chunk < chunk_size
    chunk_size = math.max(1, math.min(2 * chunk_size, 32, math.floor((max_bytes - scan.bytes) / largest_size)))
  end
  return scan
end
