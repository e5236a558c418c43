-- Records a step's value or permanent error, and commits the follow-ups that it made.
-- flags: allow-oom
-- requires: commit_follow_ups, get_running_job, job_values, now, reserve_job_capacity, save_job
-- ARGV[1]   the job's name
-- ARGV[2]   the run's token
-- ARGV[3]   the step's name
-- ARGV[4]   succeeded or failed
-- ARGV[5]   its value or error
-- ARGV[6..] follow-ups, as `commit_follow_ups` reads them
-- Returns nil if the run is stale, 0 if the value would pass the limit, or 1.
local name, run, step_name, state, value = unpack(ARGV, 1, 5)
local job = get_running_job(name, run)
local step = job and job_values.get_step(job, step_name)
if not step then return false end
if step.state ~= 'started' then return 1 end
if not reserve_job_capacity(job, 0, #value) then return 0 end

commit_follow_ups(6, #ARGV)
step.state, step.finished_at = state, now()
job_values.set(job, 'value:' .. step_name, value)
job_values.set_step(job, step_name, step)
job.has_recorded, job.has_progressed = true, true
if state == 'failed' then
  job.open_failures = job.open_failures or {}
  table.insert(job.open_failures, step_name)
end
save_job(name, job)
return 1
