-- Takes messages from the deferral queues of some types, least recently served queue first.
-- flags: allow-oom
-- requires: add_entry, build_patch, copy_ready_entry, count_deferred, format_integer, get_field, get_groups, get_queue
-- requires: now, parse_queue_member, read_chunk, save_queue, split_deferred_message, sum_sizes
-- keys: settings, retry, resumed, deferred, deferred_queues, deferred_types
-- constants: EXPIRY_MARGIN_MS, MAX_POSTPONEMENT_MS, RATE_SLACK_MS
-- ARGV[1]   group
-- ARGV[2]   the consumer that gets them, or '' to add them to the retry lane
-- ARGV[3]   the most messages, not counting expired ones and poison candidates
-- ARGV[4]   the most poison candidates
-- ARGV[5]   about the most bytes
-- ARGV[6]   ms between starts of one key, or 0
-- ARGV[7]   the most messages of one key
-- ARGV[8]   the classes to serve, in order
-- ARGV[9]   ms for which these types have had no handler, or '' if they have one
-- ARGV[10]  the queues to serve after those: a MessagePack array of
--           { member, quota, ms to postpone it by or -1 to poll with backoff }
-- ARGV[11..] types
-- Returns the entries, the ms until a queue is next due or nil if there is none, whether poison
-- candidates remain, and the class of each message that it took.
local group, consumer, max_bytes = ARGV[1], ARGV[2], tonumber(ARGV[5])
local interval_ms, max_per_key = tonumber(ARGV[6]), tonumber(ARGV[7])
local MAX_ENTRIES = 512
-- A queue that was served later than this from now was served before the clock stepped back.
local FUTURE_MS = 1000
local PAUSE_POLL_MS, MIN_BLOCKED_POLL_MS = 200, 25

-- The caller may not have polled the group's state since the pause.
if redis.call('HEXISTS', settings, 'paused') == 1 then return { {}, PAUSE_POLL_MS, false, '' } end

local destination = consumer == '' and retry or resumed
if consumer ~= '' and not get_groups(resumed)[group] then
  redis.call('XGROUP', 'CREATE', resumed, group, '$', 'MKSTREAM')
end
local patch = build_patch({ 'aw:unhandled_since', ARGV[9] ~= '' and format_integer(now() - ARGV[9]) })
local entry_count, bytes, entry_classes = 0, 0, {}

local function is_reply_full()
  return entry_count >= MAX_ENTRIES or bytes >= max_bytes
end

-- Returns whether the message needs a permit. One that is about to expire would waste its key's.
local function add_message(queue, message)
  local lane, id, fields = split_deferred_message(message)
  fields = copy_ready_entry(lane, id, fields, patch)
  local size = sum_sizes(fields)
  add_entry(destination, fields, size)
  entry_count, bytes = entry_count + 1, bytes + size
  queue.ready_at = tonumber(get_field(fields, 'aw:ready_at')) or queue.ready_at
  local expires_at = tonumber(get_field(fields, 'aw:expires')) or math.huge
  -- A job's expiry may no longer apply.
  return expires_at > now() + EXPIRY_MARGIN_MS or get_field(fields, 'aw:generation') ~= nil
end

-- No worker is told when another releases a key's permit. The longer a queue has waited, the less it is polled.
local function postpone_queue(queue, delay_ms, was_served)
  queue.is_polled = delay_ms < 0 or nil
  queue.blocked_at = delay_ms < 0 and not was_served and (queue.blocked_at or now()) or nil
  if delay_ms < 0 then delay_ms = math.min(math.max((now() - (queue.blocked_at or now())) / 4, MIN_BLOCKED_POLL_MS), FUTURE_MS) end
  queue.served_at = now() + math.min(delay_ms, MAX_POSTPONEMENT_MS)
end

-- Returns how many messages that need a permit it took.
local function serve_queue(member, quota, delay_ms)
  local prefix, key = parse_queue_member(member)
  local queue = prefix and get_queue(prefix, key)
  if not queue then
    redis.call('ZREM', deferred_queues, member)
    return 0
  end
  local permit_count, first_entry_count = 0, entry_count
  if key ~= '' then quota = math.min(quota, max_per_key) end
  while queue.head <= queue.tail and permit_count < quota and not is_reply_full() do
    local messages = read_chunk(queue, queue.head)
    while queue.offset < #messages and permit_count < quota and not is_reply_full() do
      queue.offset = queue.offset + 1
      if add_message(queue, messages[queue.offset]) then permit_count = permit_count + 1 end
    end
    if queue.offset >= #messages then
      redis.call('HDEL', deferred, queue.id .. ':' .. queue.head)
      queue.head, queue.offset = queue.head + 1, 0
    end
  end
  -- A slightly late turn keeps its phase, so that the rate does not sag.
  local lateness = now() - interval_ms - queue.served_at
  if interval_ms == 0 or lateness > RATE_SLACK_MS or queue.served_at > now() + FUTURE_MS then
    queue.served_at = now() - interval_ms
  end
  queue.served_at, queue.interval_ms = queue.served_at + permit_count * interval_ms, interval_ms
  if delay_ms then postpone_queue(queue, delay_ms, permit_count > 0) end
  queue.count = queue.count - (entry_count - first_entry_count)
  save_queue(prefix, key, queue)
  if entry_count > first_entry_count then count_deferred(prefix, key, first_entry_count - entry_count) end
  for index = first_entry_count + 1, entry_count do entry_classes[index] = string.sub(prefix, -2, -2) end
  return permit_count
end

local function list_queues(prefix, first_time, last_time, limit)
  local first = string.format('[%s%015d', prefix, first_time)
  local last = last_time and string.format('(%s%015d', prefix, math.max(0, last_time) + 1) or '(' .. prefix .. '~'
  return redis.call('ZRANGEBYLEX', deferred_queues, first, last, 'LIMIT', 0, limit)
end

-- Returns what is left of `budget`.
local function serve_class(class, budget)
  local members = {}
  for index = 11, #ARGV do
    local prefix = ARGV[index] .. '\n' .. class .. '\n'
    local due = list_queues(prefix, 0, interval_ms > 0 and math.floor(now() - interval_ms) or nil, budget)
    if not due[1] and interval_ms > 0 then due = list_queues(prefix, now() + FUTURE_MS + 1, nil, budget) end
    for _, member in ipairs(due) do members[#members + 1] = member end
  end
  for i, member in ipairs(members) do
    if budget <= 0 or is_reply_full() then break end
    budget = budget - serve_queue(member, math.ceil(budget / (#members - i + 1)))
  end
  return budget
end

if ARGV[4] ~= '0' then serve_class('c', tonumber(ARGV[4])) end
local budget = tonumber(ARGV[3])
for class in string.gmatch(ARGV[8], '.') do
  if budget > 0 then budget = serve_class(class, budget) end
end
for _, step in ipairs(cmsgpack.unpack(ARGV[10])) do
  -- The member is gone if another worker has served the queue since it was listed.
  if not is_reply_full() and redis.call('ZSCORE', deferred_queues, step[1]) then serve_queue(unpack(step)) end
end

local next_due_ms, has_candidates = false, false
for index = 11, #ARGV do
  local type_prefix = ARGV[index] .. '\n'
  -- This reads the first queue of each class.
  local member = redis.call('ZRANGEBYLEX', deferred_queues, '[' .. type_prefix, '+', 'LIMIT', 0, 1)[1]
  local has_queues = false
  while member and string.sub(member, 1, #type_prefix) == type_prefix do
    local prefix, _, served_at = parse_queue_member(member)
    if not prefix then break end
    if prefix == type_prefix .. 'c\n' then
      has_candidates = true
    else
      local due_ms = math.max(0, math.ceil(math.min(served_at - now(), FUTURE_MS) + interval_ms))
      next_due_ms = math.min(next_due_ms or due_ms, due_ms)
    end
    has_queues = true
    member = redis.call('ZRANGEBYLEX', deferred_queues, '(' .. prefix .. '~', '+', 'LIMIT', 0, 1)[1]
  end
  if not has_queues then redis.call('ZREM', deferred_types, ARGV[index]) end
end
if redis.call('EXISTS', deferred_queues) == 0 then redis.call('DEL', deferred, deferred_types) end

local entries = {}
if consumer ~= '' and entry_count > 0 then
  entries = redis.call('XREADGROUP', 'GROUP', group, consumer, 'STREAMS', resumed, '>')[1][2]
end
return { entries, next_due_ms, has_candidates, table.concat(entry_classes) }
