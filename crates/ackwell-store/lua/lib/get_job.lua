-- keys: jobs
-- Returns the record of the job `name`, which is its type, a newline and its id. If there is none, it
-- returns nil and whether that is because the record does not decode.
local function get_job(name)
  local packed = redis.call('HGET', jobs, name)
  if not packed then return nil, false end
  local is_decoded, job = pcall(cmsgpack.unpack, packed)
  if is_decoded and type(job) == 'table' and type(job.generation) == 'number' then return job end
  return nil, true
end
