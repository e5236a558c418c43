-- requires: pad_id, read_counter, scan_entries, to_map
-- keys: meta
-- Corrects a group's read counter on `lane`, and `group_info` with it, by counting its unread entries
-- from the newest. A long count is stored in `meta` and resumed, so any script can continue it.
-- Returns whether another call is needed.
local function repair_read_counter(lane, group_info)
  local SCAN_LIMIT, VERIFIED_SCAN_LIMIT = 10000, 32
  -- A lost update only ever makes `lag` too high.
  if group_info.lag == 0 then return false end
  local group, last_delivered_id = group_info.name, group_info['last-delivered-id']
  local field = read_counter.get_field(lane, group)
  local state = redis.call('HGET', meta, field)
  -- Inspection must work for a read-only user, and must not create `meta` for another program's stream.
  local can_write = (state or redis.call('EXISTS', meta) == 1) and redis.acl_check_cmd('HSET', meta, field, '')
    and redis.acl_check_cmd('XGROUP', 'SETID', lane, group, last_delivered_id)
  if not can_write then return false end

  -- A trim of unread entries also skews a verified counter. That is corrected when the backlog is short.
  local is_verified = state == read_counter.get_epoch()
  if is_verified and not group_info.lag then
    -- Redis discards the counter at a deleted entry, and at XGROUP SETID. It is usable again past the last deletion.
    local max_deleted_id = to_map(redis.call('XINFO', 'STREAM', lane))['max-deleted-entry-id']
    is_verified = pad_id(max_deleted_id) >= pad_id(last_delivered_id)
  end
  local cursor, read_count = string.match(state or '', '^(%d+%-%d+) (%d+)$')
  -- If the group has passed the cursor, the count restarts with the entries added since.
  if cursor and not redis.pcall('XRANGE', lane, '(' .. last_delivered_id, cursor, 'COUNT', 1)[1] then
    cursor, read_count = nil, nil
  end
  local scan = scan_entries(lane, last_delivered_id, cursor, is_verified and VERIFIED_SCAN_LIMIT or SCAN_LIMIT)
  if is_verified and (not scan.is_complete or scan.count == group_info.lag) then return false end

  local added_count = to_map(redis.call('XINFO', 'STREAM', lane))['entries-added']
  read_count = math.max(0, math.min(tonumber(read_count) or added_count, added_count) - scan.count)
  -- HSET must precede XGROUP: a full server checks only a script's first write, and allows XGROUP SETID.
  redis.call('HSET', meta, field, string.format('%s %d', scan.cursor or '', read_count))
  if not scan.is_complete then return true end
  redis.call('XGROUP', 'SETID', lane, group, last_delivered_id, 'ENTRIESREAD', read_count)
  read_counter.mark_verified(lane, group)
  group_info['entries-read'], group_info.lag = read_count, added_count - read_count
  return false
end
