-- requires: now
-- keys: consumers
-- `state` is the text of a `ConsumerState`. Release 0.1 neither writes nor reads the suffix.
local function write_heartbeat(consumer, state)
  redis.call('HSET', consumers, consumer, string.format('%d %s;v2', now(), state))
end
