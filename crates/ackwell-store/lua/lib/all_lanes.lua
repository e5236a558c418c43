-- keys: main, high, low, retry, resumed
-- Every lane on which a group can have pending entries, in the order of `Lane::ALL`.
local all_lanes = { high, retry, main, low, resumed }
