-- keys: main, high, low, timers, ticks, retry, resumed, retry_timers, deferred
-- The keys that hold a group's work, for `count_work`: those that the stream's groups share, and those
-- that the group owns. In a call for a stream, `owned` is empty.
local work_sources = {
  shared = { lanes = { high, main, low }, timer_sets = { timers, ticks } },
  owned = { lanes = { retry, resumed }, timer_sets = { retry_timers }, retry_timers = retry_timers, deferred = deferred },
}
