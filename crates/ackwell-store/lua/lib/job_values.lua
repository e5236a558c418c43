-- requires: get_job_field
-- keys: job_data, job_fields
-- A job's steps, signals and children's results. `job_fields` lists them, so that they can be deleted.
local job_values = {}

function job_values.get(job, suffix)
  return redis.call('HGET', job_data, get_job_field(job.generation, suffix))
end

function job_values.set(job, suffix, value)
  local field = get_job_field(job.generation, suffix)
  if redis.call('HSET', job_data, field, value) == 1 then redis.call('ZADD', job_fields, 0, field) end
end

function job_values.delete(job, suffix)
  local field = get_job_field(job.generation, suffix)
  redis.call('HDEL', job_data, field)
  redis.call('ZREM', job_fields, field)
end

function job_values.get_step(job, step_name)
  local packed = job_values.get(job, 'step:' .. step_name)
  return packed and cmsgpack.unpack(packed) or nil
end

function job_values.set_step(job, step_name, step)
  job_values.set(job, 'step:' .. step_name, cmsgpack.pack(step))
end
