-- constants: LARGE_ENTRY_BYTES, LARGE_TIMER_FIELD
local function pack_timer(entries, lane, fields)
  local packed = cmsgpack.pack(lane, fields)
  if #packed >= LARGE_ENTRY_BYTES then redis.call('HSET', entries, LARGE_TIMER_FIELD, 1) end
  return packed
end
