-- keys: settings
local partition_owner

-- Returns whether `consumer` held the lease of an ordered group's partition when the script began.
local function is_partition_owner(consumer)
  if partition_owner == nil then partition_owner = redis.call('HGET', settings, 'owner') end
  return partition_owner == consumer
end
