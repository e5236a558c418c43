-- Lists the due deferral queues of a handler under flow control, least recently served first.
-- flags: allow-oom
-- requires: get_hash_values, make_key_due, now, parse_queue_member
-- keys: deferred, deferred_queues
-- constants: MAX_POSTPONEMENT_MS
-- ARGV[1]   the most queues
-- ARGV[2]   the classes to list, in order
-- ARGV[3]   the number of types
-- ARGV[4..] the types, and then the keys whose queues are to be due at once
-- Returns { member, class, key, message count } for each queue. The key is '', or '=' and the messages' key.
local limit, last_type_index = tonumber(ARGV[1]), 3 + ARGV[3]
for type_index = 4, last_type_index do
  for key_index = last_type_index + 1, #ARGV do make_key_due(ARGV[type_index], ARGV[key_index]) end
end

local rows, state_fields = {}, {}

local function list_range(class, first, last)
  if #rows == limit then return end
  for _, member in ipairs(redis.call('ZRANGEBYLEX', deferred_queues, first, last, 'LIMIT', 0, limit - #rows)) do
    local prefix, key = parse_queue_member(member)
    if prefix then rows[#rows + 1], state_fields[#rows + 1] = { member, class, key }, 'queue\n' .. prefix .. key end
  end
end

for class in string.gmatch(ARGV[2], '.') do
  for type_index = 4, last_type_index do
    local prefix = ARGV[type_index] .. '\n' .. class .. '\n'
    list_range(class, '[' .. prefix, string.format('(%s%015d', prefix, now() + 1))
    -- These were postponed before the clock stepped back.
    list_range(class, string.format('[%s%015d', prefix, now() + MAX_POSTPONEMENT_MS + 1), '(' .. prefix .. '~')
  end
end
local states = get_hash_values(deferred, state_fields)
for index, row in ipairs(rows) do row[4] = states[index] and cmsgpack.unpack(states[index]).count or 1 end
return rows
