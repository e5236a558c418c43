-- requires: lanes_by_name
-- keys: timers, timer_entries, retry_timers, retry_entries, suspended, suspended_entries
-- Returns the sorted set, the hash and the name of the timer that a job waits on, if it still does.
local function get_job_timer(name, job)
  local set, records, timer_name = timers, timer_entries, name
  if job.state == 'suspended' then
    set, records = suspended, suspended_entries
  elseif job.state == 'retrying' then
    local lane_name, id = string.match(job.entry, '(%a+) (.*)')
    set, records, timer_name = retry_timers, retry_entries, lanes_by_name[lane_name] .. '/' .. id
  elseif job.state ~= 'delayed' then
    return nil
  end
  if redis.call('ZSCORE', set, timer_name) then return set, records, timer_name end
end
