-- Formats an integer. A batch has few different times, and formatting one is slow.
local formatted_integers = {}

local function format_integer(number)
  if not formatted_integers[number] then formatted_integers[number] = string.format('%d', number) end
  return formatted_integers[number]
end
