-- requires: get_run_start, get_tries, now
-- keys: settings, tries
-- Returns { { consumer, idle_ms, started_at or false }, { attempts, crash count, error }, wait } for a row of
-- XPENDING. The last two come from an ordered group's record.
-- `wait` is { due_ms, whether it is a deferral and not a
-- backoff, whether its type has no handler }, or false if none is running.
local function describe_pending(lane_name, row)
  local entry_ref = lane_name .. ' ' .. row[1]
  -- A corrupt record counts as absent, so that it does not fail the other rows.
  local is_readable, record = pcall(function() return tries and get_tries(entry_ref) end)
  if not is_readable or type(record) ~= 'table' then record = {} end
  local function to_count(value)
    local number = tonumber(value) or 0
    return number > 0 and math.min(number, 2 ^ 53) or 0
  end

  local crash_count = to_count(record.crash_count or record.crashes)
  -- Until it crashes in isolation, a candidate has only its partition's count.
  local partition = settings and redis.pcall('HMGET', settings, 'suspect', 'crashes') or {}
  if partition[1] == entry_ref then crash_count = math.max(crash_count, to_count(partition[2])) end

  local due_ms = to_count(record.due)
  local wait = due_ms > now() and { due_ms, record.is_deferred == true, record.unhandled_since ~= nil }
  local last_error = type(record.error) == 'string' and record.error
  return { { row[2], row[3], get_run_start(row[2], entry_ref) }, { to_count(record.attempts), crash_count, last_error }, wait }
end
