-- keys: jobs
-- Stores a record, and notifies its watchers. A notification is only a hint to read the record.
local function save_job(name, job)
  redis.call('HSET', jobs, name, cmsgpack.pack(job))
  if not job.watchers then return end
  for _, channel in ipairs(job.watchers) do redis.pcall('PUBLISH', channel, (job.finished_at and 'f' or 's') .. name) end
end
