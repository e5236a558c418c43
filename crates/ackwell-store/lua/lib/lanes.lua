-- keys: main, high, low, retry
-- The lanes that a group reads with XREADGROUP, in the order of `Lane::READ`.
local lanes = { high, retry, main, low }
