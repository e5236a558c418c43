-- requires: pad_id
-- keys: sizes
-- Returns the id of the next entry that `sizes` records as large, in sortable form.
local function find_large_entry(key, after)
  local range_start = '(' .. key .. '#' .. pad_id(after) .. '#~'
  local member = redis.call('ZRANGEBYLEX', sizes, range_start, '(' .. key .. '#:', 'LIMIT', 0, 1)[1]
  return member and string.sub(member, #key + 2, #key + 42)
end
