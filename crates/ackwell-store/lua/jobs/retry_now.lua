-- Ends the delay or the backoff of a job. It gets the keys of the job's group, if it has one.
-- flags: allow-oom
-- requires: check_job_group, end_ordered_backoff, get_job, get_job_timer, now, save_job, set_due, write_noop
-- ARGV[1]  the job's name
-- ARGV[2]  the call's token
-- Returns whether it changed anything.
local name = ARGV[1]
write_noop()
local job = get_job(name)
if job and job.change_token == ARGV[2] then return true end
if not job or job.state ~= 'delayed' and job.state ~= 'retrying' then return false end
check_job_group(job)
local set, _, timer_name = get_job_timer(name, job)
if set and tonumber(redis.call('ZSCORE', set, timer_name)) > now() then
  set_due(set, timer_name, now())
elseif job.state == 'delayed' or not end_ordered_backoff(job.entry) then
  return false
end
job.due_at, job.change_token = now(), ARGV[2]
save_job(name, job)
return true
