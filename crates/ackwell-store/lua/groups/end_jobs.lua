-- Ends a page of the jobs of a group that has been deleted. After the last page, it releases their types.
-- flags: allow-oom
-- requires: cancel_job, discard_job, end_job, get_job, list_owned_job_types, write_noop
-- keys: meta, jobs
-- ARGV[1]  group
-- ARGV[2]  the cursor of HSCAN
-- Returns the next cursor, which is 0 at the end.
local group, PAGE_SIZE = ARGV[1], 200
write_noop()
local is_owned = list_owned_job_types(group)
if not next(is_owned) then return '0' end

local function end_record(name, job)
  if job.state == 'failed' then
    -- Its dead letter is gone, as after a purge.
    discard_job(job)
    redis.call('HDEL', jobs, name)
  elseif not job.finished_at then
    cancel_job(name, job)
    -- The entry of a running job is gone, so no worker could end it.
    if not job.finished_at then end_job(name, job, 'cancelled') end
  end
end

local cursor, values = unpack(redis.call('HSCAN', jobs, ARGV[2], 'COUNT', PAGE_SIZE))
for index = 1, #values, 2 do
  local name = values[index]
  local job = is_owned[string.match(name, '^[^\n]*')] and get_job(name)
  if job then end_record(name, job) end
end
-- A worker that outlived a forced deletion may have created the group again.
if cursor == '0' and redis.call('HEXISTS', meta, 'group:' .. group) == 0 then
  for type_name in pairs(is_owned) do redis.call('HDEL', meta, 'job:' .. type_name, 'job_options:' .. type_name) end
end
return cursor
