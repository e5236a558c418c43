-- Splits a member of `deferred_queues` into the prefix and key that `get_queue` takes, and the time
-- at which the queue was last served.
local function parse_queue_member(member)
  local prefix, served_at, key = string.match(member, '^([^\n]*\n%a\n)(%d+)\n(.*)$')
  return prefix, key, tonumber(served_at)
end
