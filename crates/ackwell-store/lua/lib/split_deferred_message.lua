-- requires: lanes_by_name
-- Returns the lane that a message of a chunk was read from, its id there, and its fields.
local function split_deferred_message(message)
  local fields = {}
  for i = 3, #message do fields[i - 2] = message[i] end
  return lanes_by_name[message[1]], message[2], fields
end
