-- Records which of a consumer's entries are running, for `ackwell pending`.
-- flags: allow-oom
-- requires: now
-- keys: settings
-- ARGV[1]   consumer
-- ARGV[2]   for how many ms the record is valid
-- ARGV[3..] for each entry: `<lane> <entry id>`, and for how many ms it has run
-- Returns nothing.

-- A worker that was killed leaves its record.
for _, field in ipairs(redis.call('HKEYS', settings)) do
  if string.sub(field, 1, 5) == 'runs:' then
    local expires_at = tonumber(string.match(redis.call('HGET', settings, field), '^%d+')) or 0
    if expires_at < now() then redis.call('HDEL', settings, field) end
  end
end

local field = 'runs:' .. ARGV[1]
-- A deleted group gets no new key.
if not ARGV[3] or redis.call('HEXISTS', settings, 'lease_ms') == 0 then
  redis.call('HDEL', settings, field)
  return
end
local lines = { string.format('%d', now() + ARGV[2]) }
for index = 3, #ARGV, 2 do
  lines[#lines + 1] = string.format('%s %d', ARGV[index], now() - ARGV[index + 1])
end
redis.call('HSET', settings, field, table.concat(lines, '\n'))
