-- requires: discard_job, get_job, now
-- keys: jobs, job_data, job_fields, job_expiries
-- Deletes a batch of expired records, and of the values of deleted ones. Returns whether more are due.
local function remove_expired_jobs()
  local remaining_count = 2000
  for _, name in ipairs(redis.call('ZRANGE', job_expiries, '-inf', now(), 'BYSCORE', 'LIMIT', 0, remaining_count)) do
    local prefix = string.match(name, '^\t(.*)')
    if prefix then
      local fields = redis.call('ZRANGEBYLEX', job_fields, '[' .. prefix, '(' .. prefix .. '\255', 'LIMIT', 0, remaining_count)
      if #fields > 0 then
        redis.call('HDEL', job_data, unpack(fields))
        redis.call('ZREM', job_fields, unpack(fields))
      end
      remaining_count = remaining_count - #fields
      if remaining_count == 0 then return true end
    else
      local job = get_job(name)
      if job then discard_job(job) end
      redis.call('HDEL', jobs, name)
    end
    redis.call('ZREM', job_expiries, name)
    remaining_count = remaining_count - 1
    if remaining_count == 0 then return true end
  end
  return false
end
