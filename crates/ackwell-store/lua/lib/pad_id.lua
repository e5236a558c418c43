-- Returns an entry id as text that sorts as the ids do. Its parts can be too long for a Lua number.
local function pad_id(id)
  local ms, sequence = string.match(id, '(%d+)-(%d+)')
  return string.rep('0', 20 - #ms) .. ms .. '-' .. string.rep('0', 20 - #sequence) .. sequence
end
