-- Removes a schedule.
-- flags: allow-oom
-- requires: check_format, write_noop
-- keys: schedules, ticks
-- ARGV[1]  name
-- Returns whether it existed.
check_format()
write_noop()
redis.call('HDEL', schedules, ARGV[1])
return redis.call('ZREM', ticks, ARGV[1])
