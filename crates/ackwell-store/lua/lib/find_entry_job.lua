-- requires: get_field, get_job, lanes_by_name
-- keys: meta
-- If an entry is a job that `group` owns, returns the job's name, and its record unless the entry is stale.
local function find_entry_job(group, lane_name, id, fields)
  local type_name = get_field(fields, 'type')
  if not type_name or redis.call('HGET', meta, 'job:' .. type_name) ~= group then return nil end
  local name = type_name .. '\n' .. (get_field(fields, 'aw:id') or (lanes_by_name[lane_name] or lane_name) .. '/' .. id)
  local job, generation = get_job(name), tonumber(get_field(fields, 'aw:generation'))
  if job and job.entry == lane_name .. ' ' .. id then return name, job end
  -- These get their record when they start.
  if not generation or get_field(fields, 'aw:rerun') then return nil end
  return name, job and job.generation == generation and job or nil
end
