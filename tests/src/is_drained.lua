-- KEYS: a group's outbox, timers, deferred messages and lanes. ARGV: the group. One script, since
-- entries move between them.
if redis.call('XLEN', KEYS[1]) > 0 or redis.call('EXISTS', KEYS[2], KEYS[3]) > 0 then return 0 end
for _, key in ipairs({ unpack(KEYS, 4) }) do
  if redis.call('EXISTS', key) == 1 then
    local after = nil
    for _, group in ipairs(redis.call('XINFO', 'GROUPS', key)) do
      if group[2] == ARGV[1] and group[6] == 0 then after = group[8] end
    end
    if not after or redis.call('XRANGE', key, '(' .. after, '+', 'COUNT', 1)[1] then return 0 end
  end
end
return 1
