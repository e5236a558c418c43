-- Moves the stored times of a stream, or of one of its groups, back.
-- requires: build_patch, copy_fields, copy_ready_entry, format_integer, get_groups, get_queue, pack_chunk, pad_id
-- requires: parse_queue_member, read_chunk, save_queue, split_deferred_message, to_map
-- keys: main, high, low, meta, timers, timer_entries, ids, ticks, retry, retry_timers, retry_entries, done, rates
-- keys: tries, deferred, deferred_queues, deferred_types, handled_types, candidates, flow, flow_expiries, breakers
-- keys: suspended, suspended_entries
-- ARGV[1]   shift_ms
-- ARGV[2..] the types that a running worker is known to handle
local shift_ms = tonumber(ARGV[1])
local IS_TIME_FIELD =
  { ['aw:published_at'] = true, ['aw:ready_at'] = true, ['aw:expires'] = true, ['aw:unhandled_since'] = true }

local function shift_fields(fields)
  for i = 1, #fields, 2 do
    local time = IS_TIME_FIELD[fields[i]] and tonumber(fields[i + 1])
    if time then fields[i + 1] = format_integer(math.max(0, time - shift_ms)) end
  end
  return fields
end

-- A score of 0 is not a time.
local function shift_scores(set, is_excluded)
  for _, member in ipairs(redis.call('ZRANGE', set, '(0', '+inf', 'BYSCORE')) do
    if not (is_excluded and is_excluded[member]) then redis.call('ZINCRBY', set, -shift_ms, member) end
  end
end

local function shift_timers(set, entries)
  shift_scores(set)
  for _, name in ipairs(redis.call('ZRANGE', set, 0, -1)) do
    local lane, fields = cmsgpack.unpack(redis.call('HGET', entries, name))
    redis.call('HSET', entries, name, cmsgpack.pack(lane, shift_fields(fields)))
  end
end

-- An entry is immutable, so those that no group has read yet are added again.
local function shift_unread(lane)
  local last_id = '0-0'
  for _, group in pairs(get_groups(lane)) do
    if pad_id(group['last-delivered-id']) > pad_id(last_id) then last_id = group['last-delivered-id'] end
  end
  for _, entry in ipairs(redis.call('XRANGE', lane, '(' .. last_id, '+')) do
    local fields = copy_fields(lane, entry[1], entry[2], build_patch({}))
    redis.call('XADD', lane, '*', unpack(shift_fields(fields)))
    redis.call('XDEL', lane, entry[1])
  end
end

local function shift_stream()
  shift_timers(timers, timer_entries)
  shift_scores(ticks)
  shift_scores(ids)
  -- A broadcast reader would get them twice.
  if redis.call('HEXISTS', meta, 'epoch') == 0 then
    for _, lane in ipairs({ high, main, low }) do shift_unread(lane) end
  end
end

local function shift_chunk(queue, number)
  local messages = read_chunk(queue, number)
  for index, message in ipairs(messages) do
    local lane, id, fields = split_deferred_message(message)
    -- The copy has fields for the times that the entry's id implied.
    fields = copy_ready_entry(lane, id, fields, build_patch({}))
    messages[index] = { message[1], id, unpack(shift_fields(fields)) }
  end
  redis.call('HSET', deferred, queue.id .. ':' .. number, pack_chunk(messages))
end

local function shift_queue(member)
  local prefix, key = parse_queue_member(member)
  local queue = prefix and get_queue(prefix, key)
  if not queue then return end
  for number = queue.head, queue.tail do shift_chunk(queue, number) end
  queue.served_at, queue.ready_at = queue.served_at - shift_ms, queue.ready_at - shift_ms
  save_queue(prefix, key, queue)
end

local function shift_tries()
  for entry_ref, packed in pairs(to_map(redis.call('HGETALL', tries))) do
    local record = cmsgpack.unpack(packed)
    record.due = record.due and record.due - shift_ms
    record.unhandled_since = record.unhandled_since and record.unhandled_since - shift_ms
    -- `get_activity` notifies the partition's owner when this time comes.
    record.shifted_due = record.due
    redis.call('HSET', tries, entry_ref, cmsgpack.pack(record))
  end
end

local function shift_flow_records()
  local TIME_FIELDS = 'paused_until opened_at probe_at closed_at succeeded_at failed_at first_failed_at hold_until'
  for field, packed in pairs(to_map(redis.call('HGETALL', flow))) do
    local record = cmsgpack.unpack(packed)
    for name in string.gmatch(TIME_FIELDS, '%S+') do record[name] = record[name] and record[name] - shift_ms end
    redis.call('HSET', flow, field, cmsgpack.pack(record))
  end
end

local function shift_group()
  shift_flow_records()
  shift_timers(retry_timers, retry_entries)
  shift_timers(suspended, suspended_entries)
  shift_tries()
  for _, member in ipairs(redis.call('ZRANGE', deferred_queues, 0, -1)) do shift_queue(member) end
  for _, set in ipairs({ done, rates, candidates, flow_expiries, breakers }) do shift_scores(set) end
  -- A running worker would have reported these throughout the skipped time.
  local has_handler = {}
  for i = 2, #ARGV do has_handler[ARGV[i]] = true end
  shift_scores(handled_types, has_handler)
  shift_scores(deferred_types, has_handler)
end

if retry then shift_group() else shift_stream() end
