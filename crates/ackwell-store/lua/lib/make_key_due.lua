-- requires: get_queue, now, save_queue
-- Ends the postponement of the deferral queues of one type and message key.
local function make_key_due(type_name, message_key)
  for _, class in ipairs({ 'h', 'n', 'l' }) do
    local prefix, key = type_name .. '\n' .. class .. '\n', '=' .. message_key
    local queue = get_queue(prefix, key)
    if queue then
      -- Its member always changes, so that a worker that has just listed it cannot postpone it again.
      queue.served_at, queue.blocked_at = math.min(queue.served_at - 1, now()), nil
      save_queue(prefix, key, queue)
    end
  end
end
