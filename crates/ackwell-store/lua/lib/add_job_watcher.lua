-- Adds a client's channel to a record. Returns whether it was new.
local function add_job_watcher(job, channel)
  -- A client that is dropped from the list adds itself again at its next poll.
  local MAX_WATCHERS = 256
  job.watchers = job.watchers or {}
  for _, known in ipairs(job.watchers) do
    if known == channel then return false end
  end
  if #job.watchers >= MAX_WATCHERS then table.remove(job.watchers, 1) end
  table.insert(job.watchers, channel)
  return true
end
