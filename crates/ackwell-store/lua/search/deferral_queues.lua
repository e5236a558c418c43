-- Lists a page of a group's deferral queues.
-- requires: parse_queue_member
-- keys: deferred_queues
-- constants: LISTING_PAGE_ITEMS
-- ARGV[1]  the last member of the previous page, or ''
-- Returns { the last member or false if this is the last page, { prefix, key } for each queue }.
local members = redis.call('ZRANGEBYLEX', deferred_queues, '(' .. ARGV[1], '+', 'LIMIT', 0, LISTING_PAGE_ITEMS)
local queues = {}
for _, member in ipairs(members) do
  local prefix, key = parse_queue_member(member)
  if prefix then queues[#queues + 1] = { prefix, key } end
end
return { members[LISTING_PAGE_ITEMS] or false, queues }
