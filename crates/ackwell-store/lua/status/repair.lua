-- Runs one step of the repair of a group's read counters.
-- flags: allow-oom
-- requires: get_cached_groups, repair_read_counter, work_sources
-- ARGV[1]  group
-- Returns whether another call is needed.
for _, source in pairs(work_sources) do
  for _, lane in ipairs(source.lanes) do
    local group_info = get_cached_groups(lane)[ARGV[1]]
    if group_info and repair_read_counter(lane, group_info) then return true end
  end
end
return false
