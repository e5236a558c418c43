-- requires: get_field, get_pending, parse_count, sum_sizes
-- constants: BATCH_BYTES, MAX_ENTRY_ID
-- Returns when the oldest of a group's unfinished entries on a lane became ready, in ms, or nil if it has
-- none. `lane` is one of the `lanes` of `count_work`. A requeued entry has a new id and keeps that time in
-- `aw:ready_at`, so up to `scan_limit` pending entries and as many unread ones are compared.
local function get_oldest_ready_time(lane, scan_limit)
  local oldest_ms, bytes, group_info = nil, 0, lane.group_info
  local function compare_entry(id, fields)
    local ready_ms = parse_count(get_field(fields, 'aw:ready_at')) or tonumber(string.match(id, '%d+'))
    oldest_ms, bytes = math.min(oldest_ms or ready_ms, ready_ms), bytes + sum_sizes(fields)
  end

  local pending_entries = group_info.pending > 0 and get_pending(lane.key, group_info.name, '-', '+', scan_limit) or {}
  for _, pending_entry in ipairs(pending_entries) do
    local id = pending_entry[1]
    local entry = scan_limit > 1 and redis.call('XRANGE', lane.key, id, id)[1]
    compare_entry(id, entry and entry[2] or {})
    if bytes >= BATCH_BYTES then break end
  end
  local cursor = group_info['last-delivered-id']
  for _ = 1, math.min(lane.unread, scan_limit) do
    local entry = cursor ~= MAX_ENTRY_ID and redis.call('XRANGE', lane.key, '(' .. cursor, '+', 'COUNT', 1)[1]
    if not entry then break end
    cursor = entry[1]
    compare_entry(cursor, scan_limit > 1 and entry[2] or {})
    if bytes >= BATCH_BYTES then break end
  end
  return oldest_ms
end
