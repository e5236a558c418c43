-- requires: get_tries, now, wake_workers
-- keys: settings, tries
-- Ends the backoff of an ordered group's entry, which stays pending. Returns whether it had one.
local function end_ordered_backoff(entry_ref)
  local record = get_tries(entry_ref)
  if (record.due or 0) <= now() then return false end
  record.due = nil
  redis.call('HSET', tries, entry_ref, cmsgpack.pack(record))
  -- The partition's owner has the time in memory. Without its token, it reads the records again.
  redis.call('HDEL', settings, 'token')
  wake_workers()
  return true
end
