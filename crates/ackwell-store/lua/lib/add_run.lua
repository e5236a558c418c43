-- requires: add_entry, record_size
-- constants: LARGE_ENTRY_BYTES
-- Adds the entry, and then the same with each of ARGV[first_index] to ARGV[last_index] as its payload.
local function add_run(lane, fields, size, first_index, last_index)
  local first = add_entry(lane, fields, size)
  if first_index > last_index then return first end
  -- This loop is most of what Redis does for a busy producer, so all that it uses is local.
  local head_size, id_pattern, length = size - #fields[4], string.match(first, '%d+') .. '-*', #fields
  local call, arguments, large_payload_size, name, format = redis.call, ARGV, LARGE_ENTRY_BYTES - head_size, fields[2], fields[3]
  for i = first_index, last_index do
    local payload = arguments[i]
    local id
    if length == 4 then
      id = call('XADD', lane, id_pattern, 'type', name, format, payload)
    else
      id = call('XADD', lane, id_pattern, 'type', name, format, payload, unpack(fields, 5, length))
    end
    if #payload >= large_payload_size then record_size(lane, id, head_size + #payload) end
  end
  return first
end
