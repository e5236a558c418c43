-- keys: main, high, low, wake, timers, timer_entries, ids
-- A script is not rolled back, so a key of the wrong type must fail it before it stores anything.
local function check_types()
  for _, key in ipairs({ main, high, low, wake }) do redis.call('XLEN', key) end
  redis.call('ZCARD', timers)
  redis.call('ZCARD', ids)
  redis.call('HLEN', timer_entries)
end
