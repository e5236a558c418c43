-- requires: stored_version
-- keys: meta
-- Gives a new stream format version 1. Release 0.1 never writes `auto_upgrade`, so its streams lack it.
local function record_version()
  if not stored_version and redis.call('HSETNX', meta, 'version', 1) == 1 then
    redis.call('HSET', meta, 'auto_upgrade', 1)
  end
end
