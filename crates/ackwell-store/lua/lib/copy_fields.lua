-- `unpack` fails at 8,000 values.
local MAX_ENTRY_VALUES = 7000

-- Packs all but the last of each field that Ackwell reads by name into one.
local function pack_extra_fields(fields)
  local kept, extra_fields, last_index = {}, {}, {}
  for name in string.gmatch('type msgpack json aw:id aw:published_at aw:key aw:expires aw:attempts '
    .. 'aw:crashes aw:crash_count aw:isolated_crashes aw:unhandled_since aw:ready_at aw:rerun aw:successor '
    .. 'aw:generation aw:last_error aw:letter aw:reason aw:error aw:consumer', '%S+') do
    last_index[name] = 0
  end
  for i = 1, #fields, 2 do
    if last_index[fields[i]] then last_index[fields[i]] = i end
  end
  for i = 1, #fields, 2 do
    local target = last_index[fields[i]] == i and kept or extra_fields
    target[#target + 1] = fields[i]
    target[#target + 1] = fields[i + 1]
  end
  kept[#kept + 1] = 'aw:packed'
  kept[#kept + 1] = cmsgpack.pack(extra_fields)
  return kept
end

-- Turns an entry's fields, in place, into those of its copy outside `lane`. Returns them, and the
-- message's id.
local function copy_fields(lane, id, fields, patch)
  if #fields > MAX_ENTRY_VALUES then fields = pack_extra_fields(fields) end
  local indexes_by_name, added_fields, old_length, length = patch.indexes_by_name, patch.added_fields, #fields, 0
  local message_id, has_time
  for i = 1, old_length, 2 do
    local name, value = fields[i], fields[i + 1]
    if not indexes_by_name[name] then
      if name == 'aw:id' then message_id = value elseif name == 'aw:published_at' then has_time = true end
      fields[length + 1], fields[length + 2], length = name, value, length + 2
    end
  end
  if not message_id then
    message_id = lane .. '/' .. id
    fields[length + 1], fields[length + 2], length = 'aw:id', message_id, length + 2
  end
  if not has_time then
    fields[length + 1], fields[length + 2], length = 'aw:published_at', string.match(id, '%d+'), length + 2
  end
  for i = 1, #added_fields do fields[length + i] = added_fields[i] end
  for i = old_length, length + #added_fields + 1, -1 do fields[i] = nil end
  return fields, message_id
end
