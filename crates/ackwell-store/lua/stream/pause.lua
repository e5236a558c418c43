-- Pauses or resumes a group in one partition.
-- flags: allow-oom
-- requires: check_format, get_groups
-- keys: main, settings
-- ARGV[1]  group
-- ARGV[2]  1 to pause, 0 to resume
-- Returns nothing.
local group, MAX_LISTED_GROUPS = ARGV[1], 20
check_format()
local groups = get_groups(main)
if not groups[group] then
  local names = {}
  for name in pairs(groups) do names[#names + 1] = string.format('%q', name) end
  table.sort(names)
  local list = names[1] and '. Its groups: ' .. table.concat(names, ', ', 1, math.min(#names, MAX_LISTED_GROUPS)) or ''
  return redis.error_reply(string.format('AWMISSING has no group %q on %q', group, main) .. list)
end
-- A repeated resume writes too, since WAIT covers only what its own connection wrote.
redis.call('HSET', settings, 'paused', 1)
if ARGV[2] ~= '1' then redis.call('HDEL', settings, 'paused') end
