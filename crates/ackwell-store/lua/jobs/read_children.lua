-- Reads a page of the results of one step's children.
-- flags: allow-oom
-- requires: job_values
-- constants: BATCH_BYTES
-- ARGV[1]  the parent's generation
-- ARGV[2]  the step's index
-- ARGV[3]  the first child's index
-- ARGV[4]  the number of children
-- Returns `{state, output or error}` for each child of the page, or nil for one whose result is gone.
local PAGE_SIZE = 1000
local job, first_index = { generation = tonumber(ARGV[1]) }, tonumber(ARGV[3])
local page, bytes = {}, 0
for index = first_index, math.min(first_index + PAGE_SIZE, tonumber(ARGV[4])) - 1 do
  local packed = job_values.get(job, string.format('child:%s:%d', ARGV[2], index))
  page[#page + 1] = packed and { select(2, cmsgpack.unpack(packed)) }
  bytes = bytes + #(packed or '')
  if bytes >= BATCH_BYTES then break end
end
return page
