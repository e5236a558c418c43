-- requires: pad_id
-- Returns the lower of two entry ids. `left_id` may be nil.
local function get_min_id(left_id, right_id)
  return left_id and pad_id(left_id) <= pad_id(right_id) and left_id or right_id
end
