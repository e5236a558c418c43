-- Returns the index of the first payload of the run at ARGV[index], and the index of the next run.
local function get_run_bounds(index)
  local payload_index = index + 4 + 2 * ARGV[index + 3]
  return payload_index, payload_index + ARGV[index]
end
