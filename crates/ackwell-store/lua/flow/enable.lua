-- Tells a partition's workers to apply flow control to every handler of the group, or that they need not.
-- flags: allow-oom
-- requires: now, parse_count
-- keys: settings
-- ARGV[1]  'on' or 'off' for an operator's controls, or the ms for which a key may be paused
-- Returns nothing.
if ARGV[1] == 'on' or ARGV[1] == 'off' then
  -- A repeated call writes too, since WAIT covers only what its own connection wrote.
  redis.call('HSET', settings, 'has_controls', 1)
  if ARGV[1] == 'off' then redis.call('HDEL', settings, 'has_controls') end
else
  local previous_time = parse_count(redis.call('HGET', settings, 'keys_paused_until')) or 0
  redis.call('HSET', settings, 'keys_paused_until', string.format('%d', math.max(previous_time, now() + ARGV[1])))
end
