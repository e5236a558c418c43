-- Acquires or renews the lease that binds an outbox id to one copy of its database.
-- flags: allow-oom
-- KEYS[1]  the namespace's outbox leases
-- ARGV[1]  outbox id
-- ARGV[2]  the caller's database instance
-- ARGV[3]  a random token, which makes each renewal observable
-- ARGV[4]  an instance that the caller's has replaced, or ''
-- ARGV[5]  a lease that the caller has seen expire, or ''
-- Returns nil, or the lease if another instance holds it.
local leases, outbox_id, instance = KEYS[1], ARGV[1], ARGV[2]
local lease = redis.call('HGET', leases, outbox_id)
if lease and lease ~= ARGV[5] then
  local holder = string.match(lease, '^%S*')
  if holder ~= instance and holder ~= ARGV[4] then return lease end
end
redis.call('HSET', leases, outbox_id, instance .. ' ' .. ARGV[3])
return false
