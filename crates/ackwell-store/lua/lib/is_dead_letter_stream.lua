-- A group that handles dead letters has the dead-letter stream as its main lane.
local function is_dead_letter_stream(key)
  return string.find(key, '^{[^}]*}:dead:') or string.find(key, '#dead:', 1, true)
end
