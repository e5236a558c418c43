-- requires: parse_heartbeat, to_map
-- keys: consumers
-- Returns each consumer's heartbeat, by name.
local function get_heartbeats()
  local heartbeats = {}
  for name, text in pairs(to_map(redis.call('HGETALL', consumers))) do
    heartbeats[name] = parse_heartbeat(text)
  end
  return heartbeats
end
