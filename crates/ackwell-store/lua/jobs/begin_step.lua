-- Returns a step's record. It creates one that is new, and ends a wait that is over.
-- flags: allow-oom
-- requires: get_running_job, get_wait_due, job_values, now, reserve_job_capacity, save_job
-- ARGV[1]  the job's name
-- ARGV[2]  the run's token
-- ARGV[3]  the step's name
-- ARGV[4]  its kind: step, sleep, signal or children
-- ARGV[5]  the timeout_ms of a sleep or a signal, or the family of children
-- Returns nil if the run is stale. Otherwise the time, the record or nil if it would pass the limit, and
-- the step's value.
local name, run, step_name, kind, argument = unpack(ARGV)
local job = get_running_job(name, run)
if not job then return false end

local step = job_values.get_step(job, step_name)
local is_changed = not step
if not step then
  if not reserve_job_capacity(job, 1, #step_name) then return { now(), false, false } end
  job.last_step_index = (job.last_step_index or 0) + 1
  step = { kind = kind, state = 'started', index = job.last_step_index, started_at = now() }
  if kind == 'children' then
    step.child_count, step.succeeded_count, step.failed_count, step.cancelled_count = 0, 0, 0, 0
    job.families = job.families or {}
    job.families[step_name] = argument
  elseif kind ~= 'step' then
    -- `now` is rounded down, and a timer is never early.
    step.due_at = argument == '0' and now() or now() + argument + 1
  end
  job.has_recorded = job.has_recorded or kind ~= 'step' or nil
end
-- What starts now may compensate for an earlier failure, so a replay must no longer undo that one.
if job.open_failures and (is_changed or step.kind == 'step' and step.state == 'started') then
  job.open_failures, is_changed = nil, true
end

if step.kind == kind and kind ~= 'step' and step.state == 'started' and get_wait_due(job, step_name, step) <= now() then
  local has_timed_out = kind == 'signal' and not job_values.get(job, 'signal:' .. step_name)
  step.state, step.finished_at, is_changed = has_timed_out and 'timed_out' or 'succeeded', now(), true
  if kind == 'children' and job.families then
    job.families[step_name] = nil
    if not next(job.families) then job.families = nil end
  end
end
if is_changed then
  job_values.set_step(job, step_name, step)
  save_job(name, job)
end
local has_value = step.state == 'succeeded' or step.state == 'failed'
local value = has_value and job_values.get(job, (step.kind == 'signal' and 'signal:' or 'value:') .. step_name)
return { now(), cmsgpack.pack(step), value }
