-- requires: check_auto_upgrade, check_format, stored_version
-- keys: meta
-- Moves the partition to format version 2, or fails if that needs `ackwell stream upgrade`. Call it before
-- the script's first write. At version 2 it sends no command after `check_format`.
local function require_format_2()
  if stored_version == nil then check_format() end
  if stored_version == '2' then return end
  check_auto_upgrade()
  redis.call('HSET', meta, 'version', 2, 'auto_upgrade', 1)
  stored_version = '2'
end
