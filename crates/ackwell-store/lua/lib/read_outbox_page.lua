-- requires: sum_sizes
-- constants: BATCH_BYTES, LARGE_ENTRY_BYTES
-- Returns up to `max_count` entries after `after_id`, of about BATCH_BYTES at most. A range read has no
-- byte limit, so they are read in small chunks, and singly after a large one.
local function read_outbox_page(key, after_id, max_count)
  local MAX_CHUNK_SIZE = 32
  local page, bytes, chunk_size = {}, 0, 1
  while #page < max_count and bytes < BATCH_BYTES do
    local chunk = redis.call('XRANGE', key, '(' .. after_id, '+', 'COUNT', math.min(chunk_size, max_count - #page))
    if #chunk == 0 then break end
    chunk_size = math.min(2 * chunk_size, MAX_CHUNK_SIZE)
    for _, entry in ipairs(chunk) do
      if bytes >= BATCH_BYTES then break end
      local size = sum_sizes(entry[2])
      page[#page + 1], bytes, after_id = entry, bytes + size, entry[1]
      if size >= LARGE_ENTRY_BYTES then chunk_size = 1 end
    end
  end
  return page
end
