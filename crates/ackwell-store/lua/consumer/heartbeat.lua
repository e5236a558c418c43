-- Records that a consumer is live, and which types it handles.
-- flags: allow-oom
-- requires: get_heartbeats, now, remove_expired, write_heartbeat
-- keys: handled_types
-- constants: HANDLED_TYPE_RECORD_MS
-- ARGV[1]   consumer
-- ARGV[2]   its state
-- ARGV[3..] types to record
-- Returns the time, and `{name, mode}` for each live consumer.
write_heartbeat(ARGV[1], ARGV[2])
if ARGV[3] then remove_expired(handled_types, now(), 1000) end
for i = 3, #ARGV do redis.call('ZADD', handled_types, now() + HANDLED_TYPE_RECORD_MS, ARGV[i]) end

local members = {}
for name, heartbeat in pairs(get_heartbeats()) do
  if heartbeat.is_live then members[#members + 1] = { name, heartbeat.mode } end
end
return { now(), members }
