-- Recounts a group's own keys for `max_backlog`.
-- flags: allow-oom
-- requires: record_owned_count
-- ARGV[1]  group
-- Returns whether the stream has a `max_backlog`.
return record_owned_count(ARGV[1])
