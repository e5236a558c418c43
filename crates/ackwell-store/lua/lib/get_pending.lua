-- XPENDING, for which a stream or group that is gone has nothing pending.
local function get_pending(...)
  local reply = redis.pcall('XPENDING', ...)
  if not reply.err then return reply end
  if string.find(reply.err, 'NOGROUP', 1, true) then return {} end
  error(reply)
end
