-- Creates or replaces a schedule, which ends its quarantine.
-- flags: allow-oom
-- requires: check_format, get_schedule, set_due
-- keys: schedules, ticks
-- ARGV[1]  name
-- ARGV[2]  first tick, in Unix ms
-- ARGV[3]  '1' to keep the tick of an existing schedule
-- ARGV[4]  times, as JSON
-- ARGV[5]  message record
-- Returns nothing.
local name = ARGV[1]
check_format()

local tick = tonumber(ARGV[2])
local due = tick
local existing = get_schedule(name)
if existing and ARGV[3] == '1' then
  tick = existing.original_tick
  due = existing.due - (existing.tick - tick)
end
redis.call('HSET', schedules, name, cmsgpack.pack(tick, ARGV[4], ARGV[5]))
set_due(ticks, name, due)
