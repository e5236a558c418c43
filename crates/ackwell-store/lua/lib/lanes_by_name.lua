-- keys: main, high, low, retry, resumed
local lanes_by_name = { high = high, retry = retry, main = main, low = low, resumed = resumed }
