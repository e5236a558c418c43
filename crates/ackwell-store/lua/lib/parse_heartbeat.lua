-- requires: now
-- Returns nil for text that is not a heartbeat. `mode` is '', 'ordered' or 'leaving'.
local function parse_heartbeat(text)
  local seen_at, lease_ms, mode = string.match(text or '', '^(%d+) (%d+) ?(%a*)')
  if not seen_at then return nil end
  local age_ms = now() - seen_at
  return {
    age_ms = age_ms,
    lease_ms = tonumber(lease_ms),
    mode = mode,
    is_live = age_ms <= tonumber(lease_ms),
    is_stopping = string.find(text, ';stopping', 1, true) ~= nil,
    is_legacy = not string.find(text, ';v2', 1, true),
  }
end
