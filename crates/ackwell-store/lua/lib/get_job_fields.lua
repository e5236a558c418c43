-- requires: build_patch, copy_fields, get_job_field
-- keys: job_data
-- Returns the fields for a move of a job's entry. A dead letter gets the payload that really ran.
local function get_job_fields(job, lane, id, fields, is_dead_letter)
  local replacement = is_dead_letter and job.has_replacement
    and redis.call('HGET', job_data, get_job_field(job.generation, 'replacement'))
  if replacement then fields = select(2, cmsgpack.unpack(replacement)) end
  local changes = { 'aw:generation', string.format('%d', job.generation), 'aw:rerun', false }
  -- Expiry stops applying once a job has recorded anything.
  if job.has_recorded then changes[5], changes[6] = 'aw:expires', false end
  return (copy_fields(lane, id, fields, build_patch(changes)))
end
