-- requires: add_job_command
-- Queues the cancellation of each set of children that the job has not finished waiting for.
local function cancel_children(job)
  if not job.families then return end
  for _, family in pairs(job.families) do add_job_command('cancel', family) end
  job.families = nil
end
