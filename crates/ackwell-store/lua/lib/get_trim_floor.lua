-- requires: get_cached_groups, get_last_id, get_min_id, get_pending
-- keys: main, high, low, meta
-- A sequence number that is too long for exact arithmetic is not incremented, which keeps one more entry.
local function increment_id(id)
  local ms, sequence = string.match(id, '(%d+)-(%d+)')
  return ms .. '-' .. (#sequence < 14 and sequence + 1 or sequence)
end

-- Returns the id below which every group has acknowledged a lane's entries, or nil if all must be kept.
local function get_trim_floor(lane, has_broadcast_reader)
  local groups = get_cached_groups(lane)
  if lane == high or lane == low then
    -- If this lane was deleted, a group that has not rejoined it needs all of it.
    for group in pairs(get_cached_groups(main)) do
      if not groups[group] and redis.call('HEXISTS', meta, 'group:' .. group) == 1 then return nil end
    end
  end
  if not next(groups) then return has_broadcast_reader and increment_id(get_last_id(lane)) or nil end
  local floor_id
  for group, group_info in pairs(groups) do
    floor_id = get_min_id(floor_id, increment_id(group_info['last-delivered-id']))
    -- After XGROUP SETID, the oldest pending id can be above the first undelivered one.
    if group_info.pending > 0 then floor_id = get_min_id(floor_id, get_pending(lane, group, '-', '+', 1)[1][1]) end
  end
  return floor_id
end
