-- Counts one page of a lane's entries, from the newest.
-- flags: all-keys
-- requires: scan_entries
-- ARGV[1]  lane: one of KEYS
-- ARGV[2]  after_id
-- ARGV[3]  cursor: from the previous page, or '' for the first
-- Returns the count, and the next cursor or nil.
local PAGE_SIZE = 5000
local scan = scan_entries(ARGV[1], ARGV[2], ARGV[3] ~= '' and ARGV[3] or nil, PAGE_SIZE)
return { scan.count, not scan.is_complete and scan.cursor }
