-- Renews those of a consumer's entry leases that are old enough to need it.
-- flags: allow-oom
-- requires: all_lanes, get_pending, lanes_by_name, to_map, write_heartbeat
-- keys: tombstones
-- ARGV[1]  group
-- ARGV[2]  consumer
-- ARGV[3]  its state
-- ARGV[4]  lease_ms
-- Returns, for each lane, the ids that it owns and those of them that were just found deleted.
local group, consumer, lease_ms = ARGV[1], ARGV[2], tonumber(ARGV[4])
local PAGE_SIZE = 1000

write_heartbeat(consumer, ARGV[3])

-- XCLAIM drops a pending id whose entry is gone. Returns those ids.
local function claim(lane, ids)
  local arguments, is_claimed, deleted_ids = { unpack(ids) }, {}, {}
  arguments[#arguments + 1] = 'JUSTID'
  for _, id in ipairs(redis.call('XCLAIM', lane, group, consumer, 0, unpack(arguments))) do is_claimed[id] = true end
  for _, id in ipairs(ids) do
    if not is_claimed[id] then deleted_ids[#deleted_ids + 1] = id end
  end
  return deleted_ids
end

local tombstone_owners = to_map(redis.call('HGETALL', tombstones))
local lane_names, report = {}, {}
for name, lane in pairs(lanes_by_name) do lane_names[lane] = name end
for lane_index, lane in ipairs(all_lanes) do
  local prefix, owned_ids, deleted_ids, start_id = lane_names[lane] .. ' ', {}, {}, '-'
  for entry_ref, owner in pairs(tombstone_owners) do
    if owner == consumer then owned_ids[#owned_ids + 1] = string.match(entry_ref, '^' .. prefix .. '(.+)') end
  end
  repeat
    local page, old_ids = get_pending(lane, group, start_id, '+', PAGE_SIZE, consumer), {}
    for _, row in ipairs(page) do
      owned_ids[#owned_ids + 1], start_id = row[1], '(' .. row[1]
      if row[3] >= lease_ms / 8 then old_ids[#old_ids + 1] = row[1] end
    end
    for _, id in ipairs(#old_ids > 0 and claim(lane, old_ids) or {}) do
      -- The consumer has the only copy, and must still be able to settle it, once.
      redis.call('HSET', tombstones, prefix .. id, consumer)
      deleted_ids[#deleted_ids + 1] = id
    end
  until #page < PAGE_SIZE
  report[lane_index] = { owned_ids, deleted_ids }
end
return report
