-- requires: copy_fields, get_field
-- As `copy_fields`, for a message that stays runnable: it keeps the time at which it became so.
local function copy_ready_entry(lane, id, fields, patch)
  local copy, message_id = copy_fields(lane, id, fields, patch)
  if not get_field(copy, 'aw:ready_at') then
    copy[#copy + 1], copy[#copy + 2] = 'aw:ready_at', string.match(id, '%d+')
  end
  return copy, message_id
end
