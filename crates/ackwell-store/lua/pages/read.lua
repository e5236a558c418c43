-- Reads a page of entries.
-- requires: lanes_by_name, read_range
-- keys: dead
-- constants: BATCH_BYTES
-- ARGV[1]  a lane's name, or 'dead'
-- ARGV[2]  exclusive start id
-- ARGV[3]  inclusive end id
-- ARGV[4]  maximum entry count
-- Returns { the entries as MessagePack, whether there may be more }.
local key = lanes_by_name[ARGV[1]] or dead
local entries, has_more = read_range(key, ARGV[2], ARGV[3], tonumber(ARGV[4]), BATCH_BYTES)
-- One packed string costs both the server and the client far less than nested replies.
return { cmsgpack.pack(entries), has_more }
