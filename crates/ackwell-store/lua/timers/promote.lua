-- Moves a batch of due timers to their lanes: the stream's, and the group's if its keys are given.
-- flags: allow-oom
-- requires: add_entry, lanes_by_name, now, raise_error, record_size
-- keys: main, timers, timer_entries, ticks, retry, retry_timers, retry_entries, outbox, undeliverable
-- keys: suspended, suspended_entries, job_outbox
-- constants: BATCH_BYTES, LARGE_TIMER_FIELD
-- Returns the ms until anything is next due or nil, whether a schedule is due, the id of the first
-- follow-up in the outbox or nil, and `{the number of undeliverable follow-ups, the id of the first command
-- in the job outbox or nil}`.
local BATCH_SIZE = 512

local function get_first_due(set)
  return tonumber(redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]) or math.huge
end

-- Returns whether XADD accepts `fields`. `unpack` fails at 8,000 values.
local function are_valid_fields(fields)
  if type(fields) ~= 'table' or #fields == 0 or #fields % 2 == 1 or #fields > 7990 then return false end
  for i = 1, #fields do
    local value_type = type(fields[i])
    if value_type ~= 'string' and value_type ~= 'number' then return false end
  end
  return true
end

local function is_valid_record(packed)
  local is_decoded, lane_name, fields = pcall(cmsgpack.unpack, packed)
  return is_decoded and lanes_by_name[lane_name or ''] and are_valid_fields(fields)
end

local function add_values(lane, size, value_count, _, ...)
  if select('#', ...) ~= value_count then error('the record is truncated') end
  record_size(lane, redis.call('XADD', lane, '*', ...), size)
end

-- A record is a lane's name and an array. A short array is decoded with no table, which saves a fifth of the time.
local function add_record(packed)
  local FIXARRAY = 0x90
  local offset, lane_name = cmsgpack.unpack_one(packed)
  local lane, value_count = lanes_by_name[lane_name], string.byte(packed, offset + 1) - FIXARRAY
  if value_count > 0 and value_count < 16 then
    add_values(lane, #packed, value_count, cmsgpack.unpack_limit(packed, value_count, offset + 1))
  else
    local _, fields = cmsgpack.unpack_one(packed, offset)
    add_entry(lane, fields, #packed)
  end
end

local function promote(set, records, default_lane)
  local first_due = get_first_due(set)
  if first_due == math.huge or first_due > now() then return first_due end
  local names = redis.call('ZRANGE', set, '-inf', now(), 'BYSCORE', 'LIMIT', 0, BATCH_SIZE)
  -- Fetched together, records could add up to any size, so that is done only while none is large.
  local are_small = redis.call('HEXISTS', records, LARGE_TIMER_FIELD) == 0
  local small_records = are_small and redis.call('HMGET', records, unpack(names))
  local moved_count, bytes, packed = 0, 0, nil
  local function move_timers()
    while moved_count < #names and bytes < BATCH_BYTES do
      local index = moved_count + 1
      if are_small then packed = small_records[index] else packed = redis.call('HGET', records, names[index]) end
      if packed then
        add_record(packed)
        bytes = bytes + #packed
      end
      moved_count = index
    end
  end
  -- An error must not leave behind the timers of entries already added: they would fire twice.
  local is_ok, failure = pcall(move_timers)
  -- Validating every record would cost a tenth of the rate, so only one that has failed is validated.
  while not is_ok and packed and not is_valid_record(packed) do
    -- An entry with no type becomes a dead letter.
    is_ok, failure = pcall(add_entry, default_lane, { 'timer', names[moved_count + 1], 'record', packed }, #packed)
    if not is_ok then break end
    moved_count, bytes, packed = moved_count + 1, bytes + #packed, nil
    is_ok, failure = pcall(move_timers)
  end
  if moved_count > 0 then
    redis.call('ZREMRANGEBYRANK', set, 0, moved_count - 1)
    redis.call('HDEL', records, unpack(names, 1, moved_count))
  end
  if not is_ok then raise_error(failure) end
  first_due = get_first_due(set)
  if first_due == math.huge then redis.call('DEL', records) end
  return first_due
end

local next_tick = get_first_due(ticks)
local next_due = math.min(next_tick, promote(timers, timer_entries, main))
local first_follow_up, undeliverable_count = nil, 0
if retry then
  next_due = math.min(next_due, promote(retry_timers, retry_entries, retry))
  first_follow_up = redis.call('XRANGE', outbox, '-', '+', 'COUNT', 1)[1]
end
local first_job_command
-- One command spares most partitions one for each of these keys.
if redis.call('EXISTS', unpack({ job_outbox, suspended, undeliverable })) > 0 then
  if retry then
    next_due = math.min(next_due, promote(suspended, suspended_entries, retry))
    undeliverable_count = redis.call('ZCARD', undeliverable)
  end
  first_job_command = redis.call('XRANGE', job_outbox, '-', '+', 'COUNT', 1)[1]
end
return {
  next_due < math.huge and math.max(0, next_due - now()),
  next_tick < math.huge and next_tick <= now(),
  first_follow_up and first_follow_up[1] or false,
  { undeliverable_count, first_job_command and first_job_command[1] or false },
}
