-- requires: job_values
-- constants: MAX_TIME_MS
-- Returns when a sleep, a wait for a signal or a wait for children is over, as far as is known now.
local function get_wait_due(job, step_name, step)
  if not step or step.state ~= 'started' then return 0 end
  if step.kind == 'children' then
    local ended_count = step.succeeded_count + step.failed_count + step.cancelled_count
    return step.is_spawned and ended_count >= step.child_count and 0 or MAX_TIME_MS
  end
  return step.kind == 'signal' and job_values.get(job, 'signal:' .. step_name) and 0 or step.due_at
end
