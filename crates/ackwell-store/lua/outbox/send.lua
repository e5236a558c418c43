-- Stores rows of an outbox and a receipt for them, if the caller has processed the latest receipt.
-- requires: check_format, check_types, get_capacity, get_partition_limit, get_run_bounds, lanes_by_name
-- requires: mark_published, store_run, to_map
-- keys: meta, timer_entries, ids
-- ARGV[1]  the receipt's field in `meta`
-- ARGV[2]  the token of the latest receipt that the caller has processed
-- ARGV[3]  the token for the new receipt
-- ARGV[4]  row count
-- ARGV[5]  onward, for each row: its id, the result of an earlier send or '', and a run for `store_run`
-- Returns how many rows `max_backlog` admitted (nil if ARGV[2] is stale), and the latest receipt.
local receipt_field, expected_token, row_count = ARGV[1], ARGV[2], tonumber(ARGV[4])
local receipt, max_backlog, share = check_format(receipt_field, 'max_backlog', 'share')
receipt = receipt or ''

if string.match(receipt, '^%S*') ~= expected_token then
  -- The caller will mark these rows as sent, and WAIT covers only its own connection's writes.
  redis.call('HSET', meta, receipt_field, receipt)
  return { false, receipt }
end

-- Returns whether the message of an earlier send still exists. If not, removes its id from `ids`,
-- which would reject it as a duplicate.
local function check_still_stored(run_index, stored_as)
  local options = to_map({ unpack(ARGV, run_index + 4, get_run_bounds(run_index) - 1) })
  local name = ARGV[run_index + 1] .. '\n' .. (options.id or options['aw:id'])
  if stored_as == 'timer' then return redis.call('HEXISTS', timer_entries, name) == 1 end
  if redis.call('XRANGE', lanes_by_name[options.lane or 'main'], stored_as, stored_as)[1] then return true end
  redis.call('ZREM', ids, name)
  return false
end

check_types()
-- A stream that cannot take jobs must refuse the batch before any of it is stored.
if store_job then reserve_generations() end
mark_published()

local capacity = get_capacity(row_count, get_partition_limit(max_backlog, share))
local receipt_parts = { ARGV[3] }
local row_index = 5
for _ = 1, row_count do
  local stored_as = ARGV[row_index + 1] ~= '' and ARGV[row_index + 1]
  local run_index = row_index + 2
  local result = stored_as
  if not (stored_as and check_still_stored(run_index, stored_as)) then
    result = store_run(run_index, capacity)
    if not result then break end
    if result == 'duplicate' then result = stored_as or result else capacity = capacity - 1 end
  end
  receipt_parts[#receipt_parts + 1] = ARGV[row_index] .. '=' .. result
  row_index = select(2, get_run_bounds(run_index))
end

local accepted_count = #receipt_parts - 1
if accepted_count > 0 then
  receipt = table.concat(receipt_parts, ' ')
  redis.call('HSET', meta, receipt_field, receipt)
end
return { accepted_count, receipt }
