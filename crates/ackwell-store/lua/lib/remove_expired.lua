-- Removes up to `limit` members whose score is a time no later than `time`. Returns how many.
local function remove_expired(key, time, limit)
  local count = math.min(redis.call('ZCOUNT', key, '-inf', time), limit)
  if count > 0 then redis.call('ZREMRANGEBYRANK', key, 0, count - 1) end
  return count
end
