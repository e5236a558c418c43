-- requires: to_map
-- Returns the groups of a stream, by name. A key that does not exist has none.
local function get_groups(key)
  local groups = {}
  if redis.call('EXISTS', key) == 1 then
    for _, group in ipairs(redis.call('XINFO', 'GROUPS', key)) do
      group = to_map(group)
      groups[group.name] = group
    end
  end
  return groups
end
