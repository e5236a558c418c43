-- Creates a group on each lane of a partition that lacks it.
-- flags: allow-oom
-- requires: check_format, create_group
-- ARGV[1]  group
-- ARGV[2]  start id: 0 or $
-- Returns whether the group is new.
check_format()
-- create_group writes to meta even if the group exists, so WAIT always has a write to cover.
local previous_groups = create_group(ARGV[1], ARGV[2])
return not previous_groups[ARGV[1]]
