-- requires: pad_id
-- keys: sizes
-- constants: LARGE_ENTRY_BYTES
-- A read has no limit in bytes, so readers must learn of large entries before they read them.
local function record_size(lane, id, size)
  if size >= LARGE_ENTRY_BYTES then
    -- The entry is stored by now, so a hint that fails must not fail the script.
    redis.pcall('ZADD', sizes, 0, lane .. '#' .. pad_id(id) .. '#' .. size)
  end
end
