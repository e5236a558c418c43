-- Packs deferred messages, each `{lane name, id, field, value, ...}`. A value that the previous
-- message has at the same index is stored as false, so names and shared values take one byte.
-- It overwrites those values in `messages`.
local function pack_chunk(messages)
  for index = #messages, 2, -1 do
    local message, previous = messages[index], messages[index - 1]
    for i = 1, #message do
      if message[i] == previous[i] then message[i] = false end
    end
  end
  return cmsgpack.pack(messages)
end
