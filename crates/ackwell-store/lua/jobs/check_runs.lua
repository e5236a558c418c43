-- Stores the progress of running jobs, and finds those that are being cancelled.
-- flags: allow-oom
-- requires: get_job, save_job
-- ARGV[1..] for each: the job's name, the run's token, and its completed and total counts or '' and ''
-- Returns for each whether it is being cancelled.
local results = {}
for index = 1, #ARGV, 4 do
  local name, run, completed_count, total_count = unpack(ARGV, index, index + 3)
  local job = get_job(name)
  local is_current = job ~= nil and job.run == run
  if is_current and completed_count ~= '' then
    job.progress = { tonumber(completed_count), tonumber(total_count) }
    save_job(name, job)
  end
  results[#results + 1] = is_current and job.is_cancelling or false
end
return results
