-- Reads a page of the sizes of a group's deferral queues.
-- requires: get_queue, parse_queue_member
-- keys: deferred_queues
-- ARGV[1]  the last member of the previous page, or ''
-- Returns { the last member or false if this is the last page, { count, type, class, key } for each queue with a key }.
local PAGE_SIZE = 1000
local members, rows = redis.call('ZRANGEBYLEX', deferred_queues, '(' .. ARGV[1], '+', 'LIMIT', 0, PAGE_SIZE), {}
for _, member in ipairs(members) do
  local prefix, key = parse_queue_member(member)
  local queue = prefix and key ~= '' and get_queue(prefix, key)
  -- A reply that starts with a user's text could be taken for a pub/sub message.
  if queue then rows[#rows + 1] = { queue.count, string.sub(prefix, 1, -4), string.sub(prefix, -2, -2), string.sub(key, 2) } end
end
return { members[PAGE_SIZE] or false, rows }
