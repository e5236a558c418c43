-- Cancels a delayed message, or moves it to another time.
-- flags: allow-oom
-- requires: check_format, end_job, get_job, save_job, set_due, write_noop
-- keys: timers, timer_entries, ids
-- ARGV[1]   message id
-- ARGV[2]   the new time in Unix ms, or '' to cancel
-- ARGV[3..] the name and the aliases of its type
-- Returns whether it was waiting.
check_format()
write_noop()
local was_waiting = false
for i = 3, #ARGV do
  local name = ARGV[i] .. '\n' .. ARGV[1]
  if redis.call('ZSCORE', timers, name) then
    was_waiting = true
    local job = get_job(name)
    if ARGV[2] == '' then
      redis.call('ZREM', timers, name)
      redis.call('HDEL', timer_entries, name)
      redis.call('ZREM', ids, name)
      if job then end_job(name, job, 'cancelled') end
    else
      set_due(timers, name, tonumber(ARGV[2]))
      if job then
        job.due_at = tonumber(ARGV[2])
        save_job(name, job)
      end
    end
  end
end
return was_waiting
