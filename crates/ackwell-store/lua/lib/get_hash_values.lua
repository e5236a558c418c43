-- Returns the value of each field of `hash`, or false. `unpack` fails at 8,000 values.
local function get_hash_values(hash, fields)
  local CHUNK_SIZE = 4000
  if #fields == 0 or redis.call('EXISTS', hash) == 0 then return {} end
  local values = redis.call('HMGET', hash, unpack(fields, 1, math.min(#fields, CHUNK_SIZE)))
  for first = CHUNK_SIZE + 1, #fields, CHUNK_SIZE do
    local chunk = redis.call('HMGET', hash, unpack(fields, first, math.min(#fields, first + CHUNK_SIZE - 1)))
    for i = 1, #chunk do values[first + i - 1] = chunk[i] end
  end
  return values
end
