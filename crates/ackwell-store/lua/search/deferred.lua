-- Reads a page of the messages in some deferral queues.
-- requires: get_queue, read_chunk, split_deferred_message, sum_sizes
-- constants: LISTING_PAGE_ITEMS, LISTING_PAGE_BYTES
-- ARGV[1]    the id that the first queue had when the previous page ended in it, or 0
-- ARGV[2]    the number of that queue's next chunk
-- ARGV[3..]  the prefix and key of each queue
-- Returns { how many queues it completed, the next call's ARGV[1] and ARGV[2], and for each message
-- { the index of its queue from 0, the key of the lane that it was read from, its entry } }.
local page, page_bytes, completed_count = {}, 0, 0
for index = 3, #ARGV, 2 do
  local queue = get_queue(ARGV[index], ARGV[index + 1])
  if queue then
    local is_continued = index == 3 and queue.id == tonumber(ARGV[1])
    for number = math.max(queue.head, is_continued and tonumber(ARGV[2]) or 0), queue.tail do
      if #page >= LISTING_PAGE_ITEMS or page_bytes >= LISTING_PAGE_BYTES then
        return { completed_count, queue.id, number, page }
      end
      local messages = read_chunk(queue, number)
      for i = number == queue.head and queue.offset + 1 or 1, #messages do
        local lane, id, fields = split_deferred_message(messages[i])
        page[#page + 1] = { completed_count, lane, { id, fields } }
        page_bytes = page_bytes + sum_sizes(fields)
      end
    end
  end
  completed_count = completed_count + 1
end
return { completed_count, 0, 0, page }
