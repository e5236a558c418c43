-- requires: now
-- keys: settings
local start_times_by_consumer = {}

local function read_start_times(consumer)
  -- An ordered group's entries are pending under an epoch's token, and its owner runs them.
  local is_ordered, owner = unpack(redis.pcall('HMGET', settings, 'ordered', 'owner'))
  local record = redis.pcall('HMGET', settings, 'runs:' .. (is_ordered and owner or consumer))[1] or ''
  local start_times = {}
  if (tonumber(string.match(record, '^%d+')) or 0) >= now() then
    for entry_ref, started_at in string.gmatch(record, '\n(%a+ %S+) (%d+)') do
      start_times[entry_ref] = tonumber(started_at)
    end
  end
  return start_times
end

-- Returns when a pending entry's handler started, or false if its worker has not reported that it is running.
local function get_run_start(consumer, entry_ref)
  if not settings then return false end
  start_times_by_consumer[consumer] = start_times_by_consumer[consumer] or read_start_times(consumer)
  return start_times_by_consumer[consumer][entry_ref] or false
end
