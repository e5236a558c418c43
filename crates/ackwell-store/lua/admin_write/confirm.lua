-- Changes nothing, so that the WAIT after it covers the earlier writes of every connection.
-- flags: allow-oom
-- requires: write_noop
-- Returns nothing.
write_noop()
