-- Records why a schedule's tick failed, and postpones the next attempt.
-- flags: allow-oom
-- requires: format_integer, get_schedule, now
-- keys: schedules, ticks
-- ARGV[1]  name
-- ARGV[2]  the tick that the caller read
-- ARGV[3]  retry delay, in ms
-- ARGV[4]  failure text
-- Returns true if this call began the quarantine.
local name = ARGV[1]
local schedule = get_schedule(name)
if not schedule or schedule.tick ~= tonumber(ARGV[2]) then return false end

-- The tick moves with the score, because release 0.1 advances the score by `next tick - tick`.
local due = now() + tonumber(ARGV[3])
local tick = schedule.tick + math.max(0, due - schedule.due)
redis.call('HSET', schedules, name,
  cmsgpack.pack(tick, schedule.times, schedule.message, ARGV[4], schedule.original_tick))
redis.call('ZADD', ticks, format_integer(due), name)
return schedule.failure == nil
