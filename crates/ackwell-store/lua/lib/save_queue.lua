-- keys: deferred, deferred_queues
-- Stores a deferral queue and its position in the serving order, or removes it if it is empty.
local function save_queue(prefix, key, queue)
  local function format_member(time) return string.format('%s%015d\n%s', prefix, time, key) end
  if queue.listed_at then redis.call('ZREM', deferred_queues, format_member(queue.listed_at)) end
  if queue.head > queue.tail then
    redis.call('HDEL', deferred, 'queue\n' .. prefix .. key)
    return
  end
  -- A queue with no key has no rate of its own, so it is always due.
  queue.listed_at = key == '' and 0 or math.max(0, math.floor(queue.served_at))
  redis.call('ZADD', deferred_queues, 0, format_member(queue.listed_at))
  redis.call('HSET', deferred, 'queue\n' .. prefix .. key, cmsgpack.pack(queue))
end
