-- constants: CANDIDATE_CRASH_COUNT
-- Returns how often a message crashed as the only candidate. Version 0.1 adds those to `crashes`.
local function count_isolated_crashes(isolated_crashes, crashes)
  return isolated_crashes or math.max(0, (crashes or 0) - CANDIDATE_CRASH_COUNT)
end
