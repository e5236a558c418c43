-- Prepares a list of names and new values for `copy_fields`. `false` removes a field.
local function build_patch(changes)
  local indexes_by_name, added_fields = {}, {}
  for i = 1, #changes, 2 do indexes_by_name[changes[i]] = i end
  for i = 1, #changes, 2 do
    if changes[i + 1] and indexes_by_name[changes[i]] == i then
      added_fields[#added_fields + 1], added_fields[#added_fields + 2] = changes[i], tostring(changes[i + 1])
    end
  end
  return { indexes_by_name = indexes_by_name, added_fields = added_fields }
end
