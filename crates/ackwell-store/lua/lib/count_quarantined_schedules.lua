-- requires: get_schedule, now
-- keys: ticks
-- constants: BATCH_BYTES, MAX_SCHEDULE_RETRY_DELAY_MS
-- Returns the number of quarantined schedules among the first SCAN_LIMIT that are due soon. Each quarantined
-- schedule is due soon, for its next attempt.
local function count_quarantined_schedules()
  local SCAN_LIMIT = 512
  local count, bytes, latest_due = 0, 0, now() + MAX_SCHEDULE_RETRY_DELAY_MS
  for _, name in ipairs(redis.call('ZRANGE', ticks, '-inf', latest_due, 'BYSCORE', 'LIMIT', 0, SCAN_LIMIT)) do
    local schedule = get_schedule(name)
    if schedule then
      count, bytes = count + (schedule.failure and 1 or 0), bytes + #schedule.message
      if bytes >= BATCH_BYTES then break end
    end
  end
  return count
end
