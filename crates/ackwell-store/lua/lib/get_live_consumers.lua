-- requires: get_heartbeats, to_map
-- keys: main, consumers
-- Returns the names of a group's live consumers. Other programs leave no heartbeat, so theirs count if
-- they were active in the last minute.
local function get_live_consumers(group)
  local live = {}
  for name, heartbeat in pairs(consumers and get_heartbeats() or {}) do
    if heartbeat.is_live then live[#live + 1] = name end
  end
  for _, consumer in ipairs(redis.pcall('XINFO', 'CONSUMERS', main, group)) do
    consumer = to_map(consumer)
    if string.sub(consumer.name, 1, 3) ~= 'aw:' and consumer.idle < 60000 then
      live[#live + 1] = consumer.name
    end
  end
  return live
end
