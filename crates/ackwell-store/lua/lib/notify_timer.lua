-- keys: wake
-- The time that each set's first timer is due, as far as this call knows.
local first_due = {}

-- Promoters sleep until the first time that they know of in a set, so they must be notified of an earlier one.
local function notify_timer(set, due)
  if not first_due[set] then
    first_due[set] = tonumber(redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]) or math.huge
  end
  if due < first_due[set] then
    first_due[set] = due
    redis.call('XADD', wake, 'MAXLEN', 1, '*', 'due', due)
  end
end
