-- requires: wake_workers
-- keys: job_outbox
local has_added_command = false

-- Queues a change to a job that may be in another Cluster slot. A relay applies it at least once.
local function add_job_command(...)
  if not has_added_command and redis.call('XLEN', job_outbox) == 0 then wake_workers() end
  has_added_command = true
  redis.call('XADD', job_outbox, '*', ...)
end
