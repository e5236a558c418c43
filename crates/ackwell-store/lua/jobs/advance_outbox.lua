-- Removes applied commands from a partition's job outbox, and reads the next page of it.
-- flags: allow-oom
-- requires: read_outbox_page, write_noop
-- keys: job_outbox
-- ARGV[1]   the id to read after
-- ARGV[2..] the ids to remove
-- Returns the page's entries.
local PAGE_SIZE = 1000
if #ARGV > 1 then redis.call('XDEL', job_outbox, unpack(ARGV, 2)) end

local page = read_outbox_page(job_outbox, ARGV[1], PAGE_SIZE)
if #page > 0 then write_noop() end
return page
