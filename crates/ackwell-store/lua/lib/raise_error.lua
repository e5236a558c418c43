-- Raises an error that `pcall` caught as a string or a table, and keeps its Redis error code.
local function raise_error(failure)
  error(type(failure) == 'table' and failure or { err = failure })
end
