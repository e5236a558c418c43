-- Reads whether a group's workers have work that is due.
-- requires: get_field, get_groups, get_pending, get_queue, get_tries, lanes_by_name, now, parse_queue_member, to_map
-- keys: timers, ticks, settings, consumers, retry_timers, outbox, tries, deferred_queues, deferred_types
-- keys: job_outbox, suspended
-- constants: UNHANDLED_TIMEOUT_MS
-- ARGV[1]   group
-- ARGV[2..] the types that a running worker is known to handle
-- Returns whether they are busy, how many entries the lanes have had, and the ms until the next due time or nil.
local group = ARGV[1]
if redis.call('HLEN', consumers) == 0 then return { false, 0, false } end
local is_ordered = redis.call('HEXISTS', settings, 'ordered') == 1
local is_busy, added_count, next_due = redis.call('XLEN', outbox) + redis.call('XLEN', job_outbox) > 0, 0, math.huge

-- Returns the due time of an ordered group's entry, if it has one.
local function check_backoff(entry_ref)
  local record = get_tries(entry_ref)
  -- The owner still has the unshifted time in memory. Without its token, it reads the record again.
  if record.due and record.due <= now() and record.due == record.shifted_due then
    record.shifted_due = nil
    redis.call('HSET', tries, entry_ref, cmsgpack.pack(record))
    redis.call('HDEL', settings, 'token')
  end
  return record.due
end

-- In an ordered group, an entry stays pending through its backoff, and so do its key's later ones.
local function check_lanes()
  local limit, unfinished_keys, blocked_keys = is_ordered and 1e9 or 1, {}, {}
  for lane_name, lane in pairs(lanes_by_name) do
    local info = get_groups(lane)[group]
    if info then
      added_count = added_count + to_map(redis.call('XINFO', 'STREAM', lane))['entries-added']
      local entries = redis.call('XRANGE', lane, '(' .. info['last-delivered-id'], '+', 'COUNT', limit)
      for _, row in ipairs(get_pending(lane, group, '-', '+', limit)) do
        entries[#entries + 1] = redis.call('XRANGE', lane, row[1], row[1])[1]
      end
      for _, entry in ipairs(entries) do
        local key, due = get_field(entry[2], 'aw:key') or '', check_backoff(lane_name .. ' ' .. entry[1])
        unfinished_keys[key] = true
        if due then blocked_keys[key], next_due = true, math.min(next_due, due) end
      end
    end
  end
  for key in pairs(unfinished_keys) do is_busy = is_busy or not blocked_keys[key] end
end

local has_handler = {}
for i = 2, #ARGV do has_handler[ARGV[i]] = true end

local function get_queue_due(member)
  local prefix, key = parse_queue_member(member)
  local queue = prefix and get_queue(prefix, key)
  if not queue then return math.huge end
  local type_name, class = string.match(prefix, '^(.*)\n(%a)\n$')
  local unhandled_since = tonumber(redis.call('ZSCORE', deferred_types, type_name)) or 0
  if unhandled_since > 0 and not has_handler[type_name] then return unhandled_since + UNHANDLED_TIMEOUT_MS end
  -- Only a key's rate, pause or breaker delays a queue, and an ordered group takes them all at once.
  if key == '' or class == 'c' or is_ordered or queue.is_polled then return now() end
  return math.ceil(queue.served_at + queue.interval_ms)
end

for _, set in ipairs({ timers, retry_timers, suspended, ticks }) do
  next_due = math.min(next_due, tonumber(redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]) or math.huge)
end
if redis.call('HEXISTS', settings, 'paused') == 0 then
  check_lanes()
  for _, member in ipairs(redis.call('ZRANGE', deferred_queues, 0, -1)) do
    next_due = math.min(next_due, get_queue_due(member))
  end
end
return { is_busy or next_due <= now(), added_count, next_due < math.huge and math.max(0, next_due - now()) }
