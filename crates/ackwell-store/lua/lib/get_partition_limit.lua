-- Returns one partition's share of a stream's stored `limit`, or nil if that is absent or malformed.
local function get_partition_limit(limit, partition_count)
  if not (limit and string.find(limit, '^%d+$')) then return nil end
  return math.ceil(limit / (string.match(partition_count or '', '^[1-9]%d*$') or 1))
end
