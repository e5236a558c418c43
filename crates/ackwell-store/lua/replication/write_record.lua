-- Replaces a primary's replica record, unless another client has changed it since it was read.
-- flags: allow-oom
-- KEYS[1]  the record's hash
-- ARGV[1]  field
-- ARGV[2]  the value that was read, or '' for none
-- ARGV[3]  the new value
-- Returns nothing.
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') == ARGV[2] then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
end
