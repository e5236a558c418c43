-- requires: get_wait_due, now, set_due
-- keys: suspended
-- Makes a suspended job due, if it waits for this step and that wait is over.
local function resume_job(name, job, step_name, step)
  if job.state ~= 'suspended' or get_wait_due(job, step_name, step) > now() then return end
  for _, awaited_name in ipairs(job.waits) do
    if awaited_name == step_name and redis.call('ZSCORE', suspended, name) then
      set_due(suspended, name, now())
      job.due_at = now()
    end
  end
end
