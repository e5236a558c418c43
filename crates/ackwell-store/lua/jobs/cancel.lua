-- Cancels a job. It gets the keys of the job's group, if it has one.
-- flags: allow-oom
-- requires: cancel_job, get_job, write_noop
-- ARGV[1]  the job's name
-- ARGV[2]  the call's token
-- ARGV[3]  '', or the generation to cancel unless another publish has joined it
-- Returns whether it changed anything.
local name, token, generation = ARGV[1], ARGV[2], tonumber(ARGV[3])
write_noop()
local job = get_job(name)
if not job then return false end
if job.change_token == token then return true end
job.change_token = token
if not generation then return cancel_job(name, job) end
return job.generation == generation and not job.is_joined and not job.next and cancel_job(name, job)
