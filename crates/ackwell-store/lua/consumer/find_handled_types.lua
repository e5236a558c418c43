-- Tells which types a live or recent worker of the group handles.
-- requires: now
-- keys: handled_types
-- ARGV[1..] types
-- Returns a boolean for each.
local results = {}
for i, type_name in ipairs(ARGV) do
  results[i] = (tonumber(redis.call('ZSCORE', handled_types, type_name)) or 0) > now()
end
return results
