-- Reads the traces that broadcast readers leave in a partition.
-- keys: main, high, low, meta
-- Returns false if it has never had one, or else { when the first joined, the oldest entry id or
-- false for each lane }.
local epoch, first_joined_ms = unpack(redis.call('HMGET', meta, 'epoch', 'first_group_at'))
if not epoch then return false end
local oldest_ids = {}
for index, lane in ipairs({ high, main, low }) do
  local entry = redis.call('XRANGE', lane, '-', '+', 'COUNT', 1)[1]
  oldest_ids[index] = entry and entry[1] or false
end
return { first_joined_ms, oldest_ids }
