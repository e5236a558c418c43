-- requires: now
-- Appends a failed or crashed attempt of the job's last consumer to its record.
local function add_job_attempt(job, cause, is_crash)
  local MAX_ATTEMPTS = 10
  job.attempts = job.attempts or {}
  if #job.attempts >= MAX_ATTEMPTS then table.remove(job.attempts, 1) end
  table.insert(job.attempts, { ended_at = now(), consumer = job.consumer, error = cause, is_crash = is_crash or nil })
end
