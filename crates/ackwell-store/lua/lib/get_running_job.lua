-- requires: get_job, write_noop
-- Returns the job's record if `run` is the token of its current run. This fences every write of a run.
local function get_running_job(name, run)
  local job = get_job(name)
  if not job or job.run ~= run then return nil end
  write_noop()
  return job
end
