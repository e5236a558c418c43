-- Reads a page of a lane's entries, newest first.
-- requires: lanes_by_name, sum_sizes
-- constants: LISTING_PAGE_ITEMS, LISTING_PAGE_BYTES
-- ARGV[1]  lane name
-- ARGV[2]  inclusive end id
-- ARGV[3]  maximum entry count
-- Returns the entries.
local lane, end_id = lanes_by_name[ARGV[1]], ARGV[2]
local max_count = math.min(tonumber(ARGV[3]), LISTING_PAGE_ITEMS)
local page, page_bytes = {}, 0
-- One entry for each call, since XREVRANGE has no limit in bytes.
while #page < max_count and page_bytes < LISTING_PAGE_BYTES do
  local entry = redis.call('XREVRANGE', lane, end_id, '-', 'COUNT', 1)[1]
  if not entry then break end
  page[#page + 1] = entry
  page_bytes = page_bytes + sum_sizes(entry[2])
  end_id = '(' .. entry[1]
end
return page
