-- keys: schedules, ticks
-- Returns the schedule `name`, or nil if it lacks a score or a record. Its fields:
--   due            its score in `ticks`
--   tick           the tick in its record, which every change advances together with `due`
--   original_tick  `tick` without the postponements of a quarantine
--   times, message, failure
-- A record that does not unpack is returned as `message`, with empty `times`.
local function get_schedule(name)
  -- The largest time that a Lua number holds exactly.
  local MAX_TIME = 2 ^ 53
  local function is_time(value)
    return type(value) == 'number' and value >= 0 and value <= MAX_TIME and value % 1 == 0
  end

  local score = tonumber(redis.call('ZSCORE', ticks, name))
  if not score or redis.call('TYPE', schedules).ok ~= 'hash' then return nil end
  local record = redis.call('HGET', schedules, name)
  if not record then return nil end

  local due = math.floor(math.max(0, math.min(score, MAX_TIME)))
  local is_unpacked, tick, times, message, failure, original_tick = pcall(cmsgpack.unpack, record)
  if not (is_unpacked and is_time(tick) and type(times) == 'string' and type(message) == 'string') then
    return { due = due, tick = due, original_tick = due, times = '', message = record }
  end
  if not (type(failure) == 'string' and is_time(original_tick) and original_tick <= tick) then
    failure, original_tick = nil, tick
  end
  return {
    due = due, tick = tick, original_tick = original_tick, times = times, message = message, failure = failure,
  }
end
