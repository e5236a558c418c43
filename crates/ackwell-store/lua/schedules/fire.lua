-- Publishes a schedule's message for one tick, and advances the schedule.
-- flags: allow-oom
-- requires: check_format, check_types, format_integer, get_schedule, mark_published, store_run
-- keys: sizes, schedules, ticks
-- ARGV[1]   name
-- ARGV[2]   the tick that the caller read
-- ARGV[3]   the next tick, or '' to remove the schedule
-- ARGV[4..] the message, as store_run reads it; absent to skip this tick
-- Returns false if another caller has changed the tick.
local name, next_tick = ARGV[1], tonumber(ARGV[3])
check_format()

local schedule = get_schedule(name)
if not schedule or schedule.tick ~= tonumber(ARGV[2]) then return false end

if ARGV[4] then
  -- A failed tick is retried, so every type error must come before the XADD.
  check_types()
  redis.call('ZCARD', sizes)
  mark_published()
  store_run(4, 1)
end

if next_tick then
  redis.call('HSET', schedules, name, cmsgpack.pack(next_tick, schedule.times, schedule.message))
  -- The test harness shifts scores, so the offset between score and tick is preserved.
  redis.call('ZADD', ticks, format_integer(schedule.due + next_tick - schedule.tick), name)
else
  redis.call('HDEL', schedules, name)
  redis.call('ZREM', ticks, name)
end
return true
