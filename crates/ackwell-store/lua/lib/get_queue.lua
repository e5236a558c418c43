-- keys: deferred
-- Returns the state of a deferral queue, or nil. `prefix` is `<type>\n<class>\n`, and `key` is ''
-- or '=' and the messages' key.
local function get_queue(prefix, key)
  local packed = redis.call('HGET', deferred, 'queue\n' .. prefix .. key)
  return packed and cmsgpack.unpack(packed) or nil
end
