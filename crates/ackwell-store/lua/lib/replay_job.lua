-- requires: job_values, report_to_parent, save_job
-- Returns a job to the queue, for a replay of its dead letter.
local function replay_job(name, job)
  if job.state ~= 'failed' then return end
  job.state, job.finished_at, job.error, job.reason = 'queued', nil, nil, nil
  -- A failed step runs again only if no step has started since, which might have compensated for it.
  for _, step_name in ipairs(job.open_failures or {}) do
    job_values.delete(job, 'step:' .. step_name)
    job_values.delete(job, 'value:' .. step_name)
    job.step_count = job.step_count - 1
  end
  job.open_failures = nil
  report_to_parent(name, job)
  save_job(name, job)
end
