-- requires: add_job_command
-- keys: job_children
-- Tells a child's parent that it has ended, or has been replayed. `value` is its output or error.
local function report_to_parent(name, job, value)
  if not job.parent then return end
  -- Relays race, so the parent keeps only the highest revision.
  job.revision = (job.revision or 0) + 1
  add_job_command('parent', job.parent, 'child', name, 'revision', job.revision, 'state', job.state, 'value', value or '')
  if job.finished_at then redis.call('ZREM', job_children, name) else redis.call('ZADD', job_children, 0, name) end
end
