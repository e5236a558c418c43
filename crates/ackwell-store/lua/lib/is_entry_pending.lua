-- requires: get_pending, lanes_by_name
-- `entry_ref` is a lane's name, a space and an id.
local function is_entry_pending(group, entry_ref)
  local lane_name, id = string.match(entry_ref, '^(%a+) (%d+%-%d+)$')
  local lane = lanes_by_name[lane_name or '']
  return lane ~= nil and get_pending(lane, group, id, id, 1)[1] ~= nil
end
