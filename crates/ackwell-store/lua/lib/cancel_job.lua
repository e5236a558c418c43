-- requires: check_job_group, end_job, end_ordered_backoff, get_job_timer, save_job, take_next_job
-- Cancels a job, and the run queued behind it. An entry in a lane stays there until a worker skips it.
-- Returns whether anything changed.
local function cancel_job(name, job)
  if job.finished_at or job.is_cancelling and not job.next then return false end
  check_job_group(job)
  if job.next then take_next_job(job) end
  if job.state == 'running' then
    job.is_cancelling = true
    save_job(name, job)
    redis.pcall('PUBLISH', job.channel, 'c')
    return true
  end
  local set, records, timer_name = get_job_timer(name, job)
  if set then
    redis.call('ZREM', set, timer_name)
    redis.call('HDEL', records, timer_name)
  elseif job.state == 'retrying' then
    end_ordered_backoff(job.entry)
  end
  end_job(name, job, 'cancelled')
  return true
end
