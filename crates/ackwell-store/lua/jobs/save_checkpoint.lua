-- Stores a run's checkpoint, and commits the follow-ups that were made before it.
-- flags: allow-oom
-- requires: commit_follow_ups, get_job_field, get_running_job
-- keys: jobs, job_data
-- ARGV[1]   the job's name
-- ARGV[2]   the run's token
-- ARGV[3]   the checkpoint's number within the run
-- ARGV[4]   the checkpoint
-- ARGV[5..] follow-ups, as `commit_follow_ups` reads them
-- Returns false if the run is stale.
local name, sequence = ARGV[1], tonumber(ARGV[3])
local job = get_running_job(name, ARGV[2])
if not job then return false end
if sequence <= (job.checkpoint_sequence or 0) then return true end

local field = get_job_field(job.generation, 'checkpoint')
job.has_progressed = job.has_progressed or redis.call('HGET', job_data, field) ~= ARGV[4]
commit_follow_ups(5, #ARGV)
redis.call('HSET', job_data, field, ARGV[4])
job.checkpoint_sequence, job.has_recorded = sequence, true
redis.call('HSET', jobs, name, cmsgpack.pack(job))
return true
