-- Finds the time up to which entries may have been trimmed or deleted from a lane.
-- requires: lanes_by_name, now, to_map
-- ARGV[1]  lane name
-- Returns that time in Unix ms, or false if no entry was ever removed.
local lane = lanes_by_name[ARGV[1]]
if redis.call('EXISTS', lane) == 0 then return false end
local info = to_map(redis.call('XINFO', 'STREAM', lane))
if info['entries-added'] == info.length then return false end

local function parse_ms(id)
  return tonumber(string.match(id, '%d+'))
end
-- XTRIM does not record the last id that it removed, so the first remaining id is the bound.
local trimmed_ms = parse_ms(info['first-entry'] and info['first-entry'][1] or info['last-generated-id'])
return math.min(now(), math.max(trimmed_ms, parse_ms(info['max-deleted-entry-id'])))
