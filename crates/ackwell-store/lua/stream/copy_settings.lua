-- Copies to a partition those of its stream's settings that it lacks.
-- flags: allow-oom
-- requires: is_dead_letter_stream
-- keys: main, meta
-- ARGV[1]     the stream's partition count
-- ARGV[2n]    a setting's field
-- ARGV[2n+1]  its value
-- Returns nothing.
redis.call('HSETNX', meta, 'share', ARGV[1])
redis.call('HSETNX', meta, 'version', 1)
-- A partition has `auto_upgrade` only if its stream does, whichever release used it first.
redis.call('HDEL', meta, 'auto_upgrade')
for index = 2, #ARGV, 2 do
  -- `published` enables trimming, and dead letters stay until they are replayed or purged.
  if ARGV[index] ~= 'published' or not is_dead_letter_stream(main) then
    redis.call('HSETNX', meta, ARGV[index], ARGV[index + 1])
  end
end
