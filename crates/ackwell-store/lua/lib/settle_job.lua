-- requires: add_job_attempt, end_job, find_entry_job, get_job, get_job_fields, get_wait_due, job_values
-- requires: end_ordered_backoff, lanes_by_name, now, pack_timer, queue_next_job, save_job, set_due
-- keys: job_outbox, suspended, suspended_entries
-- constants: MAX_TIME_MS
-- The part of consumer/settle that changes jobs' records. The consumer owns each entry.
local settle_job = { end_backoff = end_ordered_backoff }

-- Returns the job's record if `consumer` is running it from this entry. That proves ownership in an
-- unordered group, since whatever takes the entry changes the record in the same step.
function settle_job.get_running(name, consumer, entry_ref)
  local job = get_job(name)
  return job and job.state == 'running' and job.consumer == consumer and job.entry == entry_ref and job
end

function settle_job.succeed(job, name, generation, output)
  job = job or get_job(name)
  if job and job.generation == tonumber(generation) and not job.finished_at then end_job(name, job, 'succeeded', output) end
end

-- Records a move, whose action and arguments follow `fields`. Returns the fields to move, or nil if the
-- entry should only be acknowledged; and the job's name and record if the job still needs to be suspended.
function settle_job.move(group, lane_name, id, fields, action, first, second, third, fourth)
  local name, job = find_entry_job(group, lane_name, id, fields)
  -- A type that lost its owner has no record to suspend.
  if not name then return action ~= 'suspend' and fields or nil end
  if not job or job.finished_at then return nil end
  local was_running = job.state == 'running'
  -- This is a second copy of the entry, after its group was moved back.
  if was_running and job.entry ~= lane_name .. ' ' .. id then return nil end
  fields = get_job_fields(job, lanes_by_name[lane_name], id, fields, action == 'dead')

  if was_running and action == 'retry' and third ~= '1' then add_job_attempt(job, fourth) end
  if was_running and action == 'dead' and first ~= 'expired' then add_job_attempt(job, second, first == 'crashed') end
  if job.is_cancelling then return end_job(name, job, 'cancelled') end
  if action == 'retry' and job.next then return queue_next_job(name, job) end
  if action == 'dead' then
    job.reason = first
    end_job(name, job, 'failed', second)
    return fields
  end
  job.state, job.group, job.run, job.channel, job.due_at = 'queued', group, nil, nil, nil
  if action == 'suspend' then return fields, name, job end
  if action == 'retry' and first ~= '0' then
    job.state, job.due_at, job.entry = 'retrying', now() + first + 1, lane_name .. ' ' .. id
  end
  save_job(name, job)
  return fields
end

-- Stores the entry until the first of its waits is over. One may be over already.
function settle_job.suspend(name, job, fields, packed_waits)
  local due = MAX_TIME_MS
  job.state, job.waits = 'suspended', cmsgpack.unpack(packed_waits)
  for _, step_name in ipairs(job.waits) do
    due = math.min(due, math.max(now(), get_wait_due(job, step_name, job_values.get_step(job, step_name))))
  end
  job.due_at = due < MAX_TIME_MS and due or nil
  redis.call('HSET', suspended_entries, name, pack_timer(suspended_entries, 'retry', fields))
  set_due(suspended, name, due)
  save_job(name, job)
end

function settle_job.has_commands()
  return redis.call('XLEN', job_outbox) > 0
end
