-- keys: meta
local cached_has_ordered_group

-- Returns whether the worker that joined some group of this partition last was ordered.
local function has_ordered_group()
  if cached_has_ordered_group == nil then
    cached_has_ordered_group = false
    for _, field in ipairs(redis.call('HKEYS', meta)) do
      cached_has_ordered_group = cached_has_ordered_group or string.sub(field, 1, 8) == 'ordered:'
    end
  end
  return cached_has_ordered_group
end
