-- Reads what a fetcher must know before it reads. XREADGROUP has no limit in bytes.
-- requires: get_groups, lanes, now, pad_id
-- keys: sizes, settings
-- ARGV[1]  group
-- Returns the time, the group's flags, and the largest and the total size of the large
-- entries that the group is about to read.
local largest_bytes, total_bytes = 0, 0
if redis.call('EXISTS', sizes) == 1 then
  for _, lane in ipairs(lanes) do
    local group = get_groups(lane)[ARGV[1]]
    if group then
      local after = '(' .. lane .. '#' .. pad_id(group['last-delivered-id']) .. '#~'
      for _, member in ipairs(redis.call('ZRANGEBYLEX', sizes, after, '(' .. lane .. '#:', 'LIMIT', 0, 512)) do
        local size = tonumber(string.match(member, '%d+$')) or 0
        largest_bytes, total_bytes = math.max(largest_bytes, size), total_bytes + size
      end
    end
  end
end
return { now(), redis.call('HMGET', settings, 'paused', 'has_controls', 'keys_paused_until'), largest_bytes, total_bytes }
