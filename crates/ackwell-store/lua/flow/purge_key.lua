-- Removes a batch of one key's deferred messages, and cancels those that are jobs.
-- flags: allow-oom
-- requires: cancel_job, count_deferred, find_entry_job, get_queue, read_chunk, record_owned_count, save_queue
-- requires: split_deferred_message, write_noop
-- keys: jobs, deferred, deferred_queues, deferred_types
-- ARGV[1]   group
-- ARGV[2]   the key
-- ARGV[3..] types
-- Returns how many it removed, and whether more remain.
local group, key = ARGV[1], '=' .. ARGV[2]
local chunk_budget, removed_count, has_more = 16, 0, false
local has_jobs = redis.call('EXISTS', jobs) == 1

local function cancel_deferred_job(message)
  local _, id, fields = split_deferred_message(message)
  local name, job = find_entry_job(group, message[1], id, fields)
  -- A running job has another entry, of which this is a stale copy.
  if job and job.state ~= 'running' then cancel_job(name, job) end
end

local function purge_queue(prefix, queue)
  local count = 0
  while queue.head <= queue.tail and chunk_budget > 0 do
    local messages = read_chunk(queue, queue.head)
    for i = queue.offset + 1, has_jobs and #messages or 0 do cancel_deferred_job(messages[i]) end
    count = count + #messages - queue.offset
    redis.call('HDEL', deferred, queue.id .. ':' .. queue.head)
    queue.head, queue.offset, chunk_budget = queue.head + 1, 0, chunk_budget - 1
  end
  queue.count, removed_count, has_more = queue.count - count, removed_count + count, has_more or queue.head <= queue.tail
  save_queue(prefix, key, queue)
  if count > 0 then count_deferred(prefix, key, -count) end
end

write_noop()
for index = 3, #ARGV do
  for _, class in ipairs({ 'h', 'n', 'l' }) do
    local prefix = ARGV[index] .. '\n' .. class .. '\n'
    local queue = get_queue(prefix, key)
    if queue then purge_queue(prefix, queue) end
  end
end
if redis.call('EXISTS', deferred_queues) == 0 then redis.call('DEL', deferred, deferred_types) end
record_owned_count(group)
return { removed_count, has_more }
