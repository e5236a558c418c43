-- requires: now
-- keys: wake
local function wake_workers()
  redis.call('XADD', wake, 'MAXLEN', 1, '*', 'due', now())
end
