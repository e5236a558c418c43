-- requires: record_size
local function add_entry(lane, fields, size)
  local id = redis.call('XADD', lane, '*', unpack(fields))
  record_size(lane, id, size)
  return id
end
