-- keys: retry
-- Fails if the call lacks the keys of the job's group. A worker started it after the caller's read.
local function check_job_group(job)
  if job.group and not retry then error({ err = 'AWEARLY the job has changed: read it again' }) end
end
