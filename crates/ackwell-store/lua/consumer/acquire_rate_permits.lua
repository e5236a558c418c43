-- Grants permits under `rate` and `rate_per_key`. It assigns no start time ahead.
-- flags: allow-oom
-- requires: now, rate_limit, remove_expired
-- keys: rates
-- ARGV[1]   the handler's scope
-- ARGV[2]   ms between starts, or 0
-- ARGV[3]   ms between starts of one key, or 0
-- ARGV[4]   the most permits to grant
-- ARGV[5..] each message's key
-- Returns the ms until `rate` allows another start, and for each of the first messages 0 if it may
-- start, or the ms until its key may.
local scope, interval, key_interval, max_grants = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])

if key_interval > 0 then remove_expired(rates, now() - 1000, 1000) end

local next_start = interval > 0 and rate_limit.get_next_start(scope, interval) or 0
local results, grant_count = {}, 0
for index = 5, #ARGV do
  local key_name = scope .. '\n' .. ARGV[index]
  local key_start = key_interval > 0 and rate_limit.get_next_start(key_name, key_interval) or 0
  if key_start > now() then
    results[#results + 1] = math.ceil(key_start - now())
  elseif next_start > now() or grant_count >= max_grants then
    break
  else
    if interval > 0 then next_start = next_start + interval end
    if key_interval > 0 then rate_limit.set_next_start(key_name, key_start + key_interval) end
    results[#results + 1], grant_count = 0, grant_count + 1
  end
end
if interval > 0 and grant_count > 0 then rate_limit.set_next_start(scope, next_start) end
return { math.max(0, math.ceil(next_start - now())), results }
