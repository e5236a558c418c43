-- Lists a group's live workers of release 0.1. If there are none, it can record that.
-- flags: allow-oom
-- requires: get_heartbeats
-- keys: meta
-- ARGV[1]  group
-- ARGV[2]  1 to record it
-- Returns their consumer names.
local field, legacy_consumers = 'group:' .. ARGV[1], {}
for name, heartbeat in pairs(get_heartbeats()) do
  if heartbeat.is_live and heartbeat.is_legacy then legacy_consumers[#legacy_consumers + 1] = name end
end
if ARGV[2] == '1' and not legacy_consumers[1] and redis.call('HEXISTS', meta, field) == 1 then
  redis.call('HSET', meta, field, 2)
end
return legacy_consumers
