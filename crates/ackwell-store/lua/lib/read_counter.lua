-- requires: now
-- keys: meta
-- Redis computes a group's `lag` from its read counter, `entries-read`. Before Redis 7.4 and Valkey
-- 8.0 that counter reaches neither replicas nor the AOF, so it is too low after a restart or failover.
-- `meta` therefore records the epoch in which each counter was last verified.
local read_counter = {}

-- Returns a value that changes whenever the server may have lost counter updates.
function read_counter.get_epoch()
  if read_counter.epoch then return read_counter.epoch end
  if redis.REDIS_VERSION_NUM >= 0x070400 or (redis.VALKEY_VERSION_NUM or 0) >= 0x080000 then
    read_counter.epoch = 'replicated'
  else
    local info = redis.pcall('INFO', 'replication')
    -- Without INFO a restart cannot be detected, so a verification expires after five minutes.
    read_counter.epoch = type(info) == 'string' and string.match(info, 'master_replid:(%x+)')
      or 'period-' .. math.floor(now() / 300000)
  end
  return read_counter.epoch
end

-- Returns the name of the counter's field in `meta`.
function read_counter.get_field(lane, group)
  return 'verified:' .. lane .. '#' .. group
end

function read_counter.is_verified(lane, group)
  return redis.call('HGET', meta, read_counter.get_field(lane, group)) == read_counter.get_epoch()
end

function read_counter.mark_verified(lane, group)
  redis.call('HSET', meta, read_counter.get_field(lane, group), read_counter.get_epoch())
end
