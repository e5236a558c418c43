-- requires: format_integer, notify_timer
local function set_due(set, name, due)
  notify_timer(set, due)
  redis.call('ZADD', set, format_integer(due), name)
end
