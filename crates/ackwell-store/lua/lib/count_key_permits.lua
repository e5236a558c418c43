-- Returns how many of the permits in a key's field belong to `holders` other than `excluded_id`, and
-- that part of the field's `value`.
local function count_key_permits(value, holders, excluded_id)
  local total_count, text = 0, ''
  for id, count in string.gmatch(value, '(%x+):(%d+)') do
    if holders[id] and id ~= excluded_id then total_count, text = total_count + count, text .. id .. ':' .. count .. ' ' end
  end
  return total_count, text
end
