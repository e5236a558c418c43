-- requires: now
-- keys: rates
-- constants: RATE_SLACK_MS
-- Spreads starts evenly. `name` is a handler's scope, or that and a key, and `interval_ms` the time between starts.
local rate_limit = {}

function rate_limit.get_next_start(name, interval_ms)
  local member = 'turn\n' .. name
  local next_start = tonumber(redis.call('ZSCORE', rates, member)) or 0
  -- A slightly late start keeps its phase, so that the rate does not sag.
  if now() - next_start > RATE_SLACK_MS then return now() end
  if next_start <= now() + interval_ms + 1 then return next_start end
  -- It was set under a slower rate, or before the clock stepped back.
  redis.call('ZADD', rates, now() + interval_ms, member)
  return now() + interval_ms
end

function rate_limit.set_next_start(name, next_start)
  redis.call('ZADD', rates, next_start, 'turn\n' .. name)
end

-- Returns how many starts are allowed from `next_start` until `time`.
function rate_limit.count_starts(next_start, interval_ms, time)
  return math.max(0, math.floor((time - next_start) / interval_ms) + 1)
end
