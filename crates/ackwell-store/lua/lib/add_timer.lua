-- requires: format_integer, now, pack_timer, set_due
-- keys: timers, timer_entries
-- Stores a delayed message, or replaces the one that has this `name`.
local function add_timer(name, lane_name, fields, due, published_at)
  fields[#fields + 1], fields[#fields + 2] = 'aw:published_at', format_integer(published_at or now())
  redis.call('HSET', timer_entries, name, pack_timer(timer_entries, lane_name, fields))
  set_due(timers, name, due)
end
