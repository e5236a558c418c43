-- requires: get_queue, now, parse_queue_member
-- keys: deferred, deferred_queues, deferred_types
-- Returns how many deferred messages a free worker could start now, and when the oldest became ready, in ms.
-- The first message of a key whose rate interval has passed is one of them: otherwise a group that scales
-- to zero on its backlog would never start again.
local function get_runnable_deferred()
  local MAX_TYPES, MAX_DUE_KEYS = 100, 512
  local runnable_count = tonumber(redis.call('HGET', deferred, 'runnable')) or 0
  local due_key_count, oldest_ms = 0, nil

  -- A class lists its queue with no key first, and then the least recently served.
  local function scan_class(prefix)
    local limit = 1 + MAX_DUE_KEYS - due_key_count
    for _, member in ipairs(redis.call('ZRANGEBYLEX', deferred_queues, '[' .. prefix, '(' .. prefix .. '~', 'LIMIT', 0, limit)) do
      local _, key = parse_queue_member(member)
      local queue = key and get_queue(prefix, key)
      if not queue then return end
      local ready_ms = queue.ready_at
      if key ~= '' then
        local due_ms = queue.served_at + queue.interval_ms
        if due_ms > now() or due_key_count == MAX_DUE_KEYS then return end
        due_key_count, ready_ms = due_key_count + 1, math.max(ready_ms or 0, due_ms)
      end
      if ready_ms then oldest_ms = math.min(oldest_ms or ready_ms, ready_ms) end
    end
  end

  -- Types that have a handler sort first.
  for _, type_name in ipairs(redis.call('ZRANGE', deferred_types, 0, MAX_TYPES - 1)) do
    for _, class in ipairs({ 'h', 'n', 'l', 'c' }) do scan_class(type_name .. '\n' .. class .. '\n') end
  end
  return runnable_count + due_key_count, oldest_ms
end
