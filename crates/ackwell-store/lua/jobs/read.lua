-- Reads a job's record, and can add a watcher to it.
-- flags: allow-oom
-- requires: add_job_watcher, get_job_field, get_live_job, now, write_noop
-- keys: jobs, job_data
-- ARGV[1]   the generation whose result the caller waits for, or ''
-- ARGV[2]   the caller's channel, or ''
-- ARGV[3]   1 to read the output
-- ARGV[4]   1 if WAIT follows
-- ARGV[5..] the job's name, under its type and under each alias
-- Returns nil if there is none. Otherwise the time, the name, the record and the output.
if ARGV[4] == '1' then write_noop() end
local name, job
for index = 5, #ARGV do
  local candidate = get_live_job(ARGV[index])
  if candidate and (not job or candidate.generation > job.generation) then name, job = ARGV[index], candidate end
end
if ARGV[1] ~= '' and not (job and job.generation == tonumber(ARGV[1])) then
  job, name = get_live_job('\n' .. ARGV[1]) or job, name or ARGV[5]
end
if not job then return false end
if ARGV[2] ~= '' and not job.finished_at and add_job_watcher(job, ARGV[2]) then
  redis.call('HSET', jobs, name, cmsgpack.pack(job))
end
local has_output = ARGV[3] == '1' and job.state == 'succeeded'
return { now(), name, cmsgpack.pack(job), has_output and redis.call('HGET', job_data, get_job_field(job.generation, 'output')) }
