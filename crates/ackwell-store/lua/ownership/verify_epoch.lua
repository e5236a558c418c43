-- Checks that every entry delivered since an epoch began went to that epoch. A read cannot be
-- fenced, so one that an earlier epoch sent late may have taken an entry.
-- requires: get_pending, lanes
-- keys: settings
-- ARGV[1]  group
-- ARGV[2]  the epoch's token
-- Returns a boolean.
local group, token = ARGV[1], ARGV[2]
local stored_token, delivered_ids = unpack(redis.call('HMGET', settings, 'token', 'delivered'))
if stored_token ~= token or not delivered_ids then return false end

for i, delivered_id in ipairs(cmsgpack.unpack(delivered_ids)) do
  for _, holder in ipairs(get_pending(lanes[i], group)[4] or {}) do
    if holder[1] ~= token and get_pending(lanes[i], group, '(' .. delivered_id, '+', 1, holder[1])[1] then
      return false
    end
  end
end
return true
