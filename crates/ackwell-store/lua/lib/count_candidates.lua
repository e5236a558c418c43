-- requires: format_integer, now
-- keys: candidates
-- Returns the number of poison candidates whose record has not expired.
local function count_candidates()
  return redis.call('ZCOUNT', candidates, '(' .. format_integer(now()), '+inf')
end
