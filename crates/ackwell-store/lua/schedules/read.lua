-- Reads schedules, and removes each selected score that has no record.
-- flags: allow-oom
-- requires: check_format, get_schedule, now
-- keys: ticks
-- ARGV[1]  selection: 'all', 'due' or 'named'
-- ARGV[2]  name, for 'named'
-- Returns the time, the schedules, and the names that were removed. A schedule is
-- {name, {tick, original tick, ms overdue, ms until due}, {times, message}, failure or nil}.
local MAX_DUE_SCHEDULES = 16

check_format()
local names = { ARGV[2] }
if ARGV[1] == 'all' then
  names = redis.call('ZRANGE', ticks, 0, -1)
elseif ARGV[1] == 'due' then
  names = redis.call('ZRANGE', ticks, '-inf', now(), 'BYSCORE', 'LIMIT', 0, MAX_DUE_SCHEDULES)
end

local found, removed = {}, {}
for _, name in ipairs(names) do
  local schedule = get_schedule(name)
  if schedule then
    local original_due = schedule.due - (schedule.tick - schedule.original_tick)
    local overdue_ms, remaining_ms = math.max(0, now() - original_due), math.max(0, original_due - now())
    found[#found + 1] = {
      name,
      { schedule.tick, schedule.original_tick, overdue_ms, remaining_ms },
      { schedule.times, schedule.message },
      schedule.failure or false,
    }
  elseif redis.call('ZREM', ticks, name) == 1 then
    -- A score with no record would stay due forever.
    removed[#removed + 1] = name
  end
end
return { now(), found, removed }
