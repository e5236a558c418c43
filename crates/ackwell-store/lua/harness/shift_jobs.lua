-- Moves the times in a partition's job records and steps back.
-- requires: get_job, to_map
-- keys: jobs, job_data, job_expiries
-- ARGV[1]  shift_ms
local shift_ms = tonumber(ARGV[1])

local function shift_record(record)
  for _, name in ipairs({ 'published_at', 'due_at', 'started_at', 'finished_at', 'expires_at', 'debounce_deadline' }) do
    record[name] = record[name] and math.max(0, record[name] - shift_ms)
  end
  for _, attempt in ipairs(record.attempts or {}) do attempt.ended_at = math.max(0, attempt.ended_at - shift_ms) end
  if record.next then shift_record(record.next) end
  return record
end

for _, name in ipairs(redis.call('HKEYS', jobs)) do
  local job = get_job(name)
  if job then redis.call('HSET', jobs, name, cmsgpack.pack(shift_record(job))) end
end
for field, value in pairs(to_map(redis.call('HGETALL', job_data))) do
  if string.find(field, '^%d+:step:') then
    redis.call('HSET', job_data, field, cmsgpack.pack(shift_record(cmsgpack.unpack(value))))
  end
end
for _, name in ipairs(redis.call('ZRANGE', job_expiries, '(0', '+inf', 'BYSCORE')) do
  redis.call('ZINCRBY', job_expiries, -shift_ms, name)
end
