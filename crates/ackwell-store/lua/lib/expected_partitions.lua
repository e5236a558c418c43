-- The partition count that `check_format` compares with. A partition records 1.
local expected_partitions = '1'
