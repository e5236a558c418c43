-- requires: now, unpack_record
-- keys: permits
-- Returns the holders whose lease has not expired, by id. The permits of any other count for nothing.
local function get_permit_holders()
  local holders = unpack_record(redis.call('HGET', permits, 'holders')) or {}
  for id, holder in pairs(holders) do
    if holder.expires_at <= now() then holders[id] = nil end
  end
  return holders
end
