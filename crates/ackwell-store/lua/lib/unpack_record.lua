-- Returns the table in a MessagePack value, or nil if there is no value or it is damaged.
local function unpack_record(packed)
  if not packed then return nil end
  local is_valid, record = pcall(cmsgpack.unpack, packed)
  return is_valid and type(record) == 'table' and record or nil
end
