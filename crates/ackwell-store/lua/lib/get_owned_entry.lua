-- requires: get_pending, is_partition_owner, lanes_by_name
-- keys: tombstones
-- Returns the XPENDING row of an entry if `consumer` owns it. XACK and XCLAIM make no such check.
local function get_owned_entry(group, consumer, is_ordered, lane_name, id)
  local lane = lanes_by_name[lane_name]
  if is_ordered then return is_partition_owner(consumer) and get_pending(lane, group, id, id, 1)[1] end
  local row = get_pending(lane, group, id, id, 1, consumer)[1]
  if row then return row end
  return redis.call('HGET', tombstones, lane_name .. ' ' .. id) == consumer and { id, consumer, 0, 1 }
end
