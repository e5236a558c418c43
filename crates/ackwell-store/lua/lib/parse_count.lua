-- Returns a stored non-negative integer, or nil if `text` is absent or malformed. `tonumber` alone
-- would accept 'nan', 'inf' and '-1'.
local function parse_count(text)
  return text and tonumber(string.match(text, '^%d+$')) or nil
end
