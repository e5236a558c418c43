-- requires: add_entry, build_patch, copy_fields, sum_sizes
-- keys: dead
-- Returns the message's id, and the dead letter's entry id.
local function add_dead_letter(lane, id, fields, reason, cause, attempts, consumer)
  local letter, message_id = copy_fields(lane, id, fields, build_patch({
    'aw:reason', reason, 'aw:error', cause, 'aw:attempts', attempts, 'aw:consumer', consumer, 'aw:ready_at', false,
    'aw:last_error', false,
  }))
  return message_id, add_entry(dead, letter, sum_sizes(letter))
end
