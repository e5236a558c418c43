-- Tests whether Redis refuses writes for lack of memory, with a write that changes nothing.
-- keys: sizes
-- Returns whether it does.
local reply = redis.pcall('ZADD', sizes, 'XX', 0, '')
return type(reply) == 'table' and string.find(reply.err, 'OOM', 1, true) ~= nil
