-- requires: get_job, now
-- As `get_job`, but a record that has expired and is not yet removed counts as absent.
local function get_live_job(name)
  local job = get_job(name)
  return job and (job.expires_at or math.huge) > now() and job or nil
end
