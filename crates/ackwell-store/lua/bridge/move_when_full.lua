-- As bridge/move, with the same keys, arguments and result, for a server at `maxmemory`.
-- flags: allow-oom
-- requires: bridge_move
return bridge_move(true)
