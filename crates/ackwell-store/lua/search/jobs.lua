-- Reads a page of a partition's job records, in no order.
-- requires: now
-- keys: jobs
-- ARGV[1]  the cursor of HSCAN
-- ARGV[2]  a pattern for their names
-- Returns the time, the next cursor, and `{name, record}` for each.
local PAGE_SIZE = 200
local cursor, values = unpack(redis.call('HSCAN', jobs, ARGV[1], 'MATCH', ARGV[2], 'COUNT', PAGE_SIZE))
local page = {}
for index = 1, #values, 2 do
  -- A name with no type is that of a replaced generation, which is kept only for its waiters.
  if string.sub(values[index], 1, 1) ~= '\n' then page[#page + 1] = { values[index], values[index + 1] } end
end
return { now(), cursor, page }
