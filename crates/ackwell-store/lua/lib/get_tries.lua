-- keys: tries
-- Returns an ordered group's record of an entry, which stays in place and so cannot carry one in
-- its fields. `entry_ref` is a lane's name, a space and an id.
local function get_tries(entry_ref)
  local packed = redis.call('HGET', tries, entry_ref)
  local is_valid, record = pcall(cmsgpack.unpack, packed)
  if is_valid and type(record) == 'table' and tonumber(record.attempts) then return record end
  return { attempts = 0, crashes = 0 }
end
