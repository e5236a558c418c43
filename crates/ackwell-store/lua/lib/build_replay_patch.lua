-- requires: build_patch
-- constants: DELIVERY_STATE_FIELDS
-- Returns a patch that removes a message's counters and expiry, and then applies `changes`.
local function build_replay_patch(changes)
  local list = {}
  for name in string.gmatch(DELIVERY_STATE_FIELDS, '%S+') do list[#list + 1], list[#list + 2] = name, false end
  for _, value in ipairs(changes) do list[#list + 1] = value end
  return build_patch(list)
end
