-- requires: read_counter, work_sources
-- keys: meta
-- Removes the fields of `meta` that describe a deleted group's counts.
local function delete_group_counts(group)
  redis.call('HDEL', meta, 'owned:' .. group)
  for _, source in pairs(work_sources) do
    for _, lane in ipairs(source.lanes) do redis.call('HDEL', meta, read_counter.get_field(lane, group)) end
  end
end
