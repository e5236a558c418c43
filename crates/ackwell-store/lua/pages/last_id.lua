-- Reads the id of the newest entry.
-- requires: get_last_id, lanes_by_name
-- keys: dead
-- ARGV[1]  a lane's name, or 'dead'
-- Returns the id, or '0-0' if there is no entry.
return get_last_id(lanes_by_name[ARGV[1]] or dead)
