-- Records which handler takes each type, so that an operator's controls can find its state.
-- flags: allow-oom
-- keys: settings
-- ARGV[1..] each type, and a MessagePack map for `HandlerRecord`
-- Returns nothing.
for index = 1, #ARGV, 2 do redis.call('HSET', settings, 'handler:' .. ARGV[index], ARGV[index + 1]) end
