local function sum_sizes(fields)
  local size = 0
  for i = 1, #fields do size = size + #fields[i] end
  return size
end
