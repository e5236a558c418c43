-- Removes about `limit` at most of a stream's entries below `floor_id`. Returns whether more may remain.
local function trim_below(key, floor_id, limit)
  -- Only an approximate XTRIM takes a limit, and it removes only whole nodes.
  if redis.call('XTRIM', key, 'MINID', '~', floor_id, 'LIMIT', limit) > limit / 2 then return true end
  -- An exact XTRIM to a deleted entry's id can leave an empty node, with which Redis 8.8 and 8.10 cannot
  -- load their data file. Trimming to a live entry, or trimming everything, cannot.
  local first_kept_entry = redis.call('XRANGE', key, floor_id, '+', 'COUNT', 1)[1]
  if first_kept_entry then
    redis.call('XTRIM', key, 'MINID', first_kept_entry[1])
  else
    redis.call('XTRIM', key, 'MAXLEN', 0)
  end
  return false
end
