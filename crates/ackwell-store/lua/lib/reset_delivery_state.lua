-- requires: get_field
-- keys: main
-- constants: DELIVERY_STATE_FIELDS
-- A dead letter that a handler reads has another group's counts and expiry. This removes them, and adds
-- the letter's entry id, by which a later attempt can mark it as resolved.
local function reset_delivery_state(lane, id, fields)
  if lane ~= main or not get_field(fields, 'aw:reason') then return fields end
  local is_removed, kept = {}, {}
  for name in string.gmatch(DELIVERY_STATE_FIELDS, '%S+') do is_removed[name] = true end
  for i = 1, #fields, 2 do
    if not is_removed[fields[i]] then kept[#kept + 1], kept[#kept + 2] = fields[i], fields[i + 1] end
  end
  kept[#kept + 1], kept[#kept + 2] = 'aw:letter', id
  return kept
end
