-- requires: to_map
-- keys: meta
-- Returns the set of the job types that `group` owns.
local function list_owned_job_types(group)
  local type_names = {}
  for field, owner in pairs(to_map(redis.call('HGETALL', meta))) do
    if owner == group and string.sub(field, 1, 4) == 'job:' then type_names[string.sub(field, 5)] = true end
  end
  return type_names
end
