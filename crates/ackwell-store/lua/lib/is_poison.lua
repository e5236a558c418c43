-- constants: MAX_ISOLATED_CRASHES
local function is_poison(isolated_crashes, max_attempts)
  return isolated_crashes >= math.min(MAX_ISOLATED_CRASHES, tonumber(max_attempts) or math.huge)
end
