-- Cancels a batch of one step's unfinished children. It gets the keys of their group, if they have one.
-- flags: allow-oom
-- requires: cancel_job, get_job, now
-- keys: ids, job_children
-- ARGV[1]  the prefix of their names
-- Returns whether more remain.
local BATCH_SIZE, MARKER_MS = 500, 30 * 24 * 60 * 60 * 1000
local prefix = ARGV[1]
-- Some may still be in their parent's outbox. `store_job` drops those.
redis.call('ZADD', ids, now() + MARKER_MS, '\n' .. prefix)
local names = redis.call('ZRANGEBYLEX', job_children, '[' .. prefix, '(' .. prefix .. '\255', 'LIMIT', 0, BATCH_SIZE)
for _, name in ipairs(names) do
  local job = get_job(name)
  if job then
    -- Their parent has ended, and needs no report.
    job.parent = nil
    cancel_job(name, job)
  end
  redis.call('ZREM', job_children, name)
end
return #names == BATCH_SIZE
