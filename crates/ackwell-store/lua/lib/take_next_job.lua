-- requires: get_job_field
-- keys: job_data
-- Removes the run that a debounced publish has queued behind a job. Returns its record, lane and fields.
local function take_next_job(job)
  local next_job = job.next
  local field = get_job_field(next_job.generation, 'replacement')
  local lane_name, fields = cmsgpack.unpack(redis.call('HGET', job_data, field) or '\192')
  redis.call('HDEL', job_data, field)
  job.next = nil
  return next_job, lane_name, fields
end
