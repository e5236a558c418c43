-- requires: parse_heartbeat
-- keys: consumers
-- Returns `{text that changes with each heartbeat of the partition's owner, its lease_ms}`, and that heartbeat.
local function observe_owner(owner)
  local text = redis.call('HGET', consumers, owner) or ''
  local heartbeat = parse_heartbeat(text) or {}
  return { owner .. ' ' .. text, heartbeat.lease_ms or false }, heartbeat
end
