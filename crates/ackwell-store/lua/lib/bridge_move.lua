-- requires: add_entry, bridge_source, check_format, check_types, get_capacity, get_partition_limit
-- requires: mark_published, write_noop
-- keys: main
-- constants: LARGE_ENTRY_BYTES, BATCH_BYTES
-- The body of bridge/move, whose header describes the arguments and the result.
local function bridge_move(is_server_full)
  local MAX_BATCH_SIZE, MAX_CHUNK_SIZE = 1000, 32
  local source = bridge_source(KEYS[#KEYS], ARGV[1])
  local type_name, is_durable, item_count = ARGV[2], ARGV[3] == '1', tonumber(ARGV[4])
  local max_backlog = get_partition_limit(check_format('max_backlog', 'share'))

  -- A range read has no byte limit, so items are read in small chunks, and large ones singly.
  local function fetch_items(max_count)
    local ready_count = math.min(max_count, source.count_ready())
    local items, count, bytes, chunk_size = {}, 0, 0, 1
    while count < ready_count and bytes < BATCH_BYTES do
      local chunk = source.read_items(count, math.min(count + chunk_size, ready_count) - 1)
      chunk_size = math.min(2 * chunk_size, MAX_CHUNK_SIZE)
      for i = 1, #chunk do
        local item = chunk[i]
        count, bytes = count + 1, bytes + #item
        items[count] = item
        if #item >= LARGE_ENTRY_BYTES then chunk_size = 1 end
        if bytes >= BATCH_BYTES then break end
      end
    end
    return items
  end

  -- Moves the given items that are still first in the source.
  local function move_items(max_count)
    -- Maps each item to the index in ARGV of its encoding, or to true if it is its own payload.
    local encodings = {}
    for i = 5, 4 + item_count do encodings[ARGV[i]] = true end
    for i = 5 + item_count, #ARGV, 3 do encodings[ARGV[4 + ARGV[i]]] = i end

    local items, count = {}, 0
    -- A list keeps its order. In a sorted set, new members with low scores must not starve the rest.
    for _, item in ipairs(fetch_items(source.is_list and max_count or MAX_BATCH_SIZE)) do
      if encodings[item] and count < max_count then
        count = count + 1
        items[count] = item
      elseif source.is_list then
        break
      end
    end
    if count == 0 then return 0 end

    -- Redis does not roll back a failed script, so types and permissions are checked first.
    check_types()
    if not redis.acl_check_cmd(unpack(source.noop_removal)) then redis.call(unpack(source.noop_removal)) end
    mark_published()
    local fields, overhead_bytes = { 'type', type_name }, #type_name + 11
    for i = 1, count do
      local index = encodings[items[i]]
      if index == true then
        fields[3], fields[4] = 'json', items[i]
      else
        fields[3], fields[4] = ARGV[index + 1], ARGV[index + 2]
      end
      add_entry(main, fields, overhead_bytes + #fields[4])
    end
    source.remove_items(items)
    return count
  end

  -- A full server admits only enough to keep handlers busy. Trimming their entries frees memory.
  if is_server_full then max_backlog = math.min(max_backlog or MAX_BATCH_SIZE, MAX_BATCH_SIZE) end
  local capacity = item_count > 0 and get_capacity(item_count, max_backlog) or 0
  local moved_count = capacity > 0 and move_items(capacity) or 0
  if is_durable and moved_count == 0 then write_noop() end

  -- While it is blocked, one item is enough to probe with.
  local is_blocked = capacity == 0 and item_count > 0
  local next_items = fetch_items(is_blocked and 1 or MAX_BATCH_SIZE)
  local summary = #next_items == 0 and not source.is_list and source.summarize()
  return { moved_count, is_blocked and #next_items > 0, next_items, summary }
end
