-- requires: has_legacy_group, stored_version
-- keys: main, meta
-- Fails if a program of release 0.1 may be using the stream. Call `check_format` first.
local function check_auto_upgrade()
  local cause
  if stored_version and redis.call('HEXISTS', meta, 'auto_upgrade') == 0 then
    cause = 'created it'
  elseif has_legacy_group() then
    cause = 'has joined it'
  else
    return
  end
  error({ err = string.format('AWFORMAT stores %q in format version 1, since Ackwell 0.1 %s, and this '
    .. 'operation needs version 2. Deploy 0.2 to all its producers and workers, then run '
    .. '`ackwell stream upgrade STREAM`', string.gsub(main, '#%d+$', ''), cause) })
end
