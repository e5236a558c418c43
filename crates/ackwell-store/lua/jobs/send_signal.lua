-- Stores a signal for a job, and resumes it if it waits for that. It gets the keys of the job's group,
-- if it has one. A full server refuses it.
-- requires: check_job_group, get_live_job, job_values, now, reserve_job_capacity, resume_job, save_job, write_noop
-- ARGV[1]  the job's name
-- ARGV[2]  the call's token
-- ARGV[3]  the signal's name
-- ARGV[4]  its value
-- Returns 'stored', 'refused', 'missing' or 'limit'.
local name, token, signal_name, value = unpack(ARGV)
local job = get_live_job(name)
if not job then return 'missing' end
check_job_group(job)
write_noop()
if job.change_token == token then return 'stored' end
local step = job_values.get_step(job, signal_name)
local has_timed_out = step and step.kind == 'signal' and (step.state ~= 'started' or step.due_at <= now())
local is_late = has_timed_out or job.finished_at and job.state ~= 'failed'
if is_late or job_values.get(job, 'signal:' .. signal_name) then return 'refused' end
if not reserve_job_capacity(job, 1, #signal_name + #value) then return 'limit' end

job_values.set(job, 'signal:' .. signal_name, value)
job.change_token = token
resume_job(name, job, signal_name, step)
save_job(name, job)
return 'stored'
