-- Moves dead letters to the group's retry lane, with their delivery state reset. Undeliverable
-- follow-ups go back to its outbox instead.
-- flags: allow-oom
-- requires: add_entry, build_replay_patch, check_format, copy_fields, delete_dead_letters, get_field
-- requires: find_entry_job, raise_error, replay_job, sum_sizes, wake_workers, write_noop
-- keys: retry, dead, outbox, resolved
-- constants: BATCH_BYTES
-- ARGV[1]    group
-- ARGV[2]    a repair's field names and values as a MessagePack array, or ''
-- ARGV[3]    1 to include letters that are marked as resolved
-- ARGV[4]    1 to change nothing
-- ARGV[5..]  the first and last entry id of each range. The caller has read any range of several
--            entries, which bounds its size.
-- Returns { how many ranges it completed, the message ids, how many letters it left because a newer
-- generation has replaced their job, how many it left because they are resolved }.
check_format()
local is_dry_run = ARGV[4] == '1'
local skips_resolved = ARGV[3] ~= '1' and redis.call('EXISTS', resolved) == 1
if not is_dry_run then write_noop() end
local changes = { 'aw:reason', false, 'aw:error', false, 'aw:consumer', false }
if ARGV[2] ~= '' then
  for _, value in ipairs(cmsgpack.unpack(ARGV[2])) do changes[#changes + 1] = value end
end
local patch = build_replay_patch(changes)

local copied_ids, message_ids = {}, {}
local range_count, total_bytes, has_follow_ups = 0, 0, false

local outdated_count, resolved_count = 0, 0

local function copy_letter(id, fields)
  if skips_resolved and redis.call('HEXISTS', resolved, id) == 1 then
    resolved_count = resolved_count + 1
    return
  end
  local job_name, job = find_entry_job(ARGV[1], dead, id, fields)
  -- A 0.1 worker makes a dead letter of a job without ending its record.
  if job_name and not (job and (job.state == 'failed' or not job.finished_at)) then
    outdated_count = outdated_count + 1
    return
  end
  local copy, message_id = copy_fields(dead, id, fields, patch)
  local size = sum_sizes(copy)
  if is_dry_run then
    message_ids[#message_ids + 1], total_bytes = message_id, total_bytes + size
    return
  end
  local follow_up = get_field(copy, 'aw:follow_up')
  if follow_up then
    redis.call('XADD', outbox, '*', 'message', follow_up, 'replayed', 1)
    has_follow_ups = true
  else
    add_entry(retry, copy, size)
  end
  copied_ids[#copied_ids + 1] = id
  message_ids[#message_ids + 1] = message_id
  total_bytes = total_bytes + size
  if job then replay_job(job_name, job) end
end

local function copy_range(first_id, last_id)
  for _, entry in ipairs(redis.call('XRANGE', dead, first_id, last_id)) do copy_letter(entry[1], entry[2]) end
end

-- Delete what was copied even after an error: Redis does not roll back a failed script.
local is_ok, failure = pcall(function()
  for index = 5, #ARGV, 2 do
    if total_bytes >= BATCH_BYTES then break end
    copy_range(ARGV[index], ARGV[index + 1])
    range_count = range_count + 1
  end
end)
delete_dead_letters(copied_ids)
-- A promoter that wakes finds them in the outbox, and starts its relay.
if has_follow_ups then wake_workers() end
if not is_ok then raise_error(failure) end
return { range_count, message_ids, outdated_count, resolved_count }
