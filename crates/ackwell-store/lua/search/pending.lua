-- Reads a page of the entries of a lane that are pending in a group.
-- requires: describe_pending, get_pending, lanes_by_name, sum_sizes
-- constants: LISTING_PAGE_ITEMS, LISTING_PAGE_BYTES, MAX_ENTRY_ID
-- ARGV[1]  group
-- ARGV[2]  lane name
-- ARGV[3]  exclusive start id
-- Returns { id, the result of describe_pending, the entry or false if it was deleted } for each.
local group, lane_name, after_id = ARGV[1], ARGV[2], ARGV[3]
-- Redis refuses an exclusive range that starts at the largest id.
if after_id == MAX_ENTRY_ID then return {} end

local lane = lanes_by_name[lane_name]
local page, page_bytes = {}, 0
for _, row in ipairs(get_pending(lane, group, '(' .. after_id, '+', LISTING_PAGE_ITEMS)) do
  local entry = redis.call('XRANGE', lane, row[1], row[1])[1]
  page[#page + 1] = { row[1], describe_pending(lane_name, row), entry or false }
  page_bytes = page_bytes + (entry and sum_sizes(entry[2]) or 0)
  if page_bytes >= LISTING_PAGE_BYTES then break end
end
return page
