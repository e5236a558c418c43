-- requires: now
-- defers: count_work, work_sources
-- keys: meta
-- Copies the number of messages in a group's own keys to `meta`, since a publish cannot declare those
-- keys. Call it after changing them. It stores a recount, never a difference, so it also covers changes
-- by programs that do not call it. Returns whether the stream has a `max_backlog`; if not, it does nothing.
local function record_owned_count(group_name)
  if (redis.call('HGET', meta, 'max_backlog') or '') == '' then return false end
  -- <deferred libraries>
  local count = count_work(group_name, 0, work_sources.owned).total
  if count > 0 then
    redis.call('HSET', meta, 'owned:' .. group_name, string.format('%d %d', count, now()))
  else
    redis.call('HDEL', meta, 'owned:' .. group_name)
  end
  return true
end
