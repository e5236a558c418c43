-- Runs `command` on `key` with `arguments`, which may be pairs. `unpack` fails at 8,000 values.
local function call_in_chunks(command, key, arguments)
  local CHUNK_SIZE = 4000
  for first = 1, #arguments, CHUNK_SIZE do
    redis.call(command, key, unpack(arguments, first, math.min(#arguments, first + CHUNK_SIZE - 1)))
  end
end
