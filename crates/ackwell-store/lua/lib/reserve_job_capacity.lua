-- constants: MAX_STEP_COUNT, MAX_STEP_BYTES
-- Counts steps or signals, and their bytes, in a record. Returns false if that would pass a limit.
local function reserve_job_capacity(job, count, bytes)
  count, bytes = (job.step_count or 0) + count, (job.step_bytes or 0) + bytes
  if count > MAX_STEP_COUNT or bytes > MAX_STEP_BYTES then return false end
  job.step_count, job.step_bytes = count, bytes
  return true
end
