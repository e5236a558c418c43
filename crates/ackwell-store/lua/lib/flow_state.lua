-- requires: now, remove_expired
-- keys: flow, flow_expiries, breakers
-- The records of `flow`. Each has an expiry, so that an idle key leaves nothing.
local flow_state = {}

function flow_state.remove(field)
  redis.call('HDEL', flow, field)
  redis.call('ZREM', flow_expiries, field)
  redis.call('ZREM', breakers, field)
end

function flow_state.save(field, record, expires_at)
  if expires_at <= now() then return flow_state.remove(field) end
  redis.call('ZADD', flow_expiries, expires_at, field)
  redis.call('HSET', flow, field, cmsgpack.pack(record))
  if record.opened_at then redis.call('ZADD', breakers, expires_at, field) else redis.call('ZREM', breakers, field) end
end

-- Returns how many it removed.
function flow_state.remove_expired(limit)
  local fields = redis.call('ZRANGE', flow_expiries, '-inf', now(), 'BYSCORE', 'LIMIT', 0, limit)
  if #fields == 0 then return 0 end
  redis.call('HDEL', flow, unpack(fields))
  redis.call('ZREM', breakers, unpack(fields))
  return remove_expired(flow_expiries, now(), #fields)
end
