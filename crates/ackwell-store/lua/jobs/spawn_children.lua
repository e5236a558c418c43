-- Commits a batch of children to the group's outbox, once. A full server refuses it.
-- requires: get_job, job_values, save_job
-- keys: outbox
-- ARGV[1]   the job's name
-- ARGV[2]   the run's token
-- ARGV[3]   the step's name
-- ARGV[4]   the index of the first child
-- ARGV[5]   the hash of all children up to the last of these
-- ARGV[6]   1 if no more follow
-- ARGV[7..] each child's follow-up record
-- Returns false if the run is stale.
local name, run, step_name, first_index, hash, is_last = unpack(ARGV, 1, 6)
local job = get_job(name)
local step = job and job.run == run and job_values.get_step(job, step_name)
if not step then return false end

if step.child_count == tonumber(first_index) and not step.is_spawned then
  for index = 7, #ARGV do redis.call('XADD', outbox, '*', 'message', ARGV[index]) end
  local count = #ARGV - 6
  step.child_count, step.hash, step.is_spawned = step.child_count + count, hash, is_last == '1'
  job_values.set_step(job, step_name, step)
  job.child_count, job.has_progressed = (job.child_count or 0) + count, true
  job.progress = { job.ended_child_count or 0, job.child_count }
end
-- A resend writes this too, which WAIT needs.
save_job(name, job)
return true
