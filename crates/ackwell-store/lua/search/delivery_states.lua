-- Reads how far a group has got with entries of a lane.
-- requires: describe_pending, get_groups, get_pending, lanes_by_name
-- ARGV[1]    group
-- ARGV[2]    lane name
-- ARGV[3..]  entry ids
-- Returns { the group's last delivered id, for each id the result of describe_pending or false }.
local group, lane_name = ARGV[1], ARGV[2]
local lane = lanes_by_name[lane_name]
local pending_states = {}
for index = 3, #ARGV do
  local row = get_pending(lane, group, ARGV[index], ARGV[index], 1)[1]
  pending_states[index - 2] = row and describe_pending(lane_name, row) or false
end
local group_info = get_groups(lane)[group]
return { group_info and group_info['last-delivered-id'] or '0-0', pending_states }
