-- Returns the id of the newest entry of the stream `key`, or '0-0' if it has none.
local function get_last_id(key)
  local entry = redis.call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
  return entry and entry[1] or '0-0'
end
