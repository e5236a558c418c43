-- keys: meta
-- Writes, and changes nothing. A durable script that may have nothing to do calls this, since WAIT
-- covers only what its own connection wrote, and the work may have been done on another.
local function write_noop()
  local version = redis.call('HGET', meta, 'version')
  if version then redis.call('HSET', meta, 'version', version) end
end
