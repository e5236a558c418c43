-- Records the size of a group's own keys for `max_backlog`.
-- flags: allow-oom
-- requires: record_owned_count, write_noop
-- ARGV[1]  group
-- Returns nothing.
record_owned_count(ARGV[1])
write_noop()
