-- keys: deferred
-- Adds `count` to the group's deferred messages. Those that wait only for a free permit are also
-- runnable, so that the backlog still tells an autoscaler to add workers.
local function count_deferred(prefix, key, count)
  redis.call('HINCRBY', deferred, 'count', count)
  if key == '' and string.sub(prefix, -2) ~= 'u\n' then redis.call('HINCRBY', deferred, 'runnable', count) end
end
