-- requires: to_map
-- keys: meta
-- Returns whether release 0.1 has created or joined a group of the stream. It sets `group:<name>` to 1 at
-- each join, and only an upgrade replaces that value.
local function has_legacy_group()
  for field, value in pairs(to_map(redis.call('HGETALL', meta))) do
    if value == '1' and string.sub(field, 1, 6) == 'group:' then return true end
  end
  return false
end
