-- Reads an ordered group's pending entries between two ids, whichever consumer holds them.
-- flags: allow-oom
-- requires: count_isolated_crashes, get_pending, get_tries, is_poison, lanes_by_name, now, sum_sizes
-- keys: settings, tries
-- ARGV[1]  group
-- ARGV[2]  lane
-- ARGV[3]  first id
-- ARGV[4]  last id
-- ARGV[5]  about the most bytes to return
-- Returns the id that it reached, the ids of entries that were deleted, and for each other entry
-- `{entry, false or {{attempts, crash count, is poison}, unhandled since, ms of backoff left}}`.
local group, lane_name, max_bytes = ARGV[1], ARGV[2], tonumber(ARGV[5])
local PAGE_SIZE, lane = 256, lanes_by_name[lane_name]
local page = get_pending(lane, group, ARGV[3], ARGV[4], PAGE_SIZE)
local has_tries = redis.call('EXISTS', tries) == 1

local function describe_tries(record)
  local isolated_crashes = count_isolated_crashes(record.isolated_crashes, record.crashes)
  local has_crashed = isolated_crashes > 0 and is_poison(isolated_crashes, redis.call('HGET', settings, 'max_attempts'))
  -- The reason for a deferral is checked again: a new owner may have the handler, or another rate.
  local backoff_ms = record.is_deferred and 0 or math.max(0, (record.due or 0) - now())
  local counts = { record.attempts, record.crash_count or record.crashes or 0, has_crashed }
  return { counts, record.unhandled_since or false, backoff_ms }
end

local entries, deleted_ids, bytes = {}, {}, 0
for i, row in ipairs(page) do
  local id = row[1]
  local entry_ref = lane_name .. ' ' .. id
  local record = has_tries and redis.call('HEXISTS', tries, entry_ref) == 1 and get_tries(entry_ref)
  local entry = redis.call('XRANGE', lane, id, id)[1] or record and record.fields and { id, record.fields }
  if entry then
    entries[#entries + 1] = { entry, record and describe_tries(record) }
    bytes = bytes + sum_sizes(entry[2])
  else
    redis.call('XACK', lane, group, id)
    redis.call('HDEL', tries, entry_ref)
    deleted_ids[#deleted_ids + 1] = id
  end
  if bytes >= max_bytes and i < #page then return { id, deleted_ids, entries } end
end
return { #page < PAGE_SIZE and ARGV[4] or page[PAGE_SIZE][1], deleted_ids, entries }
