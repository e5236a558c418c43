-- requires: get_pending
-- Returns the entries that exist among `count` consecutive ids of an unordered group, if `consumer` owns
-- all those ids. Two commands for a range cost less than two for each of its entries.
local function read_owned_range(group, consumer, lane, first_id, last_id, count)
  if #get_pending(lane, group, first_id, last_id, count, consumer) < count then return {} end
  return redis.call('XRANGE', lane, first_id, last_id)
end
