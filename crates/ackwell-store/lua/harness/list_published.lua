-- Returns every entry of the shared lanes, and then one for each timer, with its due time as its id.
-- requires: now
-- keys: main, high, low, timers, timer_entries
local entries = {}
for _, lane in ipairs({ high, main, low }) do
  for _, entry in ipairs(redis.call('XRANGE', lane, '-', '+')) do entries[#entries + 1] = entry end
end
local rows = redis.call('ZRANGE', timers, 0, -1, 'WITHSCORES')
for i = 1, #rows, 2 do
  local _, fields = cmsgpack.unpack(redis.call('HGET', timer_entries, rows[i]))
  entries[#entries + 1] = { string.format('%d-%d', math.max(rows[i + 1], now() + 1), i), fields }
end
return entries
