-- requires: now
-- defers: count_largest_backlog
-- Returns how many of `requested_count` new messages fit under `backlog_limit`, which is nil for no limit.
local function get_capacity(requested_count, backlog_limit)
  if not backlog_limit then return requested_count end
  -- <deferred libraries>
  return math.max(0, math.min(requested_count, backlog_limit - count_largest_backlog(backlog_limit - requested_count)))
end
