-- Lists the types that have deferred messages, and records whether they have a handler.
-- flags: allow-oom
-- requires: now
-- keys: deferred_types
-- ARGV[1..] the types that the caller handles
-- Returns `{type, ms for which no worker with a handler has called}` for the caller's own types, and
-- for the others that have waited longest.
local MAX_UNHANDLED_TYPES = 100
-- A score is when a worker without a handler first met the type, or 0 if one with a handler called last.
local rows = redis.call('ZRANGE', deferred_types, 0, #ARGV + MAX_UNHANDLED_TYPES - 1, 'WITHSCORES')
if #rows == 0 then return {} end

local types, is_handled = {}, {}
for _, type_name in ipairs(ARGV) do
  is_handled[type_name] = true
  local since = redis.call('ZSCORE', deferred_types, type_name)
  if since then types[#types + 1] = { type_name, 0 } end
  if since and since ~= '0' then redis.call('ZADD', deferred_types, 0, type_name) end
end
for i = 1, #rows, 2 do
  local type_name, since = rows[i], tonumber(rows[i + 1])
  if not is_handled[type_name] then
    if since == 0 or since > now() then
      since = now()
      redis.call('ZADD', deferred_types, since, type_name)
    end
    types[#types + 1] = { type_name, now() - since }
  end
end
return types
