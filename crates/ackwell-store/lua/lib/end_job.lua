-- requires: cancel_children, format_integer, get_job_field, now, queue_next_job, report_to_parent, save_job
-- keys: ids, job_data, job_expiries
-- Ends a job as 'succeeded', 'failed' or 'cancelled'. `value` is its output or its error.
local function end_job(name, job, state, value)
  job.state, job.finished_at = state, now()
  job.run, job.channel, job.due_at, job.waits, job.is_cancelling = nil, nil, nil, nil, nil
  if state == 'succeeded' then redis.call('HSET', job_data, get_job_field(job.generation, 'output'), value) end
  if state == 'cancelled' then redis.call('ZREM', ids, name) end
  if job.has_replacement then
    redis.call('HDEL', job_data, get_job_field(job.generation, 'replacement'))
    job.has_replacement = nil
  end
  -- A failed job keeps its record and its children for as long as its dead letter can be replayed.
  if state == 'failed' then
    job.error = value
  else
    job.expires_at = now() + job.retention_ms
    redis.call('ZADD', job_expiries, format_integer(job.expires_at), name)
    cancel_children(job)
  end
  report_to_parent(name, job, value)
  save_job(name, job)
  if job.next then queue_next_job(name, job) end
end
