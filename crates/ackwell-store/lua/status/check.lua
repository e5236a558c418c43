-- Records since when each condition has been true in every check.
-- flags: allow-oom
-- requires: now, parse_count
-- keys: settings
-- ARGV[2n-1]  a condition's name
-- ARGV[2n]    1 if it is true
-- Returns each condition's duration in ms.
local durations = {}
for index = 1, #ARGV, 2 do
  local field, started_at = 'check:' .. ARGV[index], now()
  if ARGV[index + 1] == '1' then
    -- A start in the future is from before a backward clock step.
    started_at = math.min(parse_count(redis.call('HGET', settings, field)) or now(), now())
    redis.call('HSET', settings, field, started_at)
  else
    redis.call('HDEL', settings, field)
  end
  durations[#durations + 1] = now() - started_at
end
return durations
