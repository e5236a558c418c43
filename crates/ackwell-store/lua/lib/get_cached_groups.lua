-- requires: to_map
local groups_by_lane = {}

-- Returns a lane's groups by name, as they were at this script's first call for that lane.
local function get_cached_groups(lane)
  if not groups_by_lane[lane] then
    local reply, groups = redis.pcall('XINFO', 'GROUPS', lane), {}
    if reply.err and not string.find(reply.err, 'no such key', 1, true) then error(reply) end
    for _, fields in ipairs(reply) do
      local group_info = to_map(fields)
      groups[group_info.name] = group_info
    end
    groups_by_lane[lane] = groups
  end
  return groups_by_lane[lane]
end
