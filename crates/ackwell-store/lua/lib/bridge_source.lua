-- requires: now
-- Returns the interface to the list or sorted set at `key`:
--   is_list
--   count_ready()            the number of items that may move
--   read_items(first, last)  the ready items at these indexes, from 0, oldest first
--   remove_items(items)      removes items that `read_items` returned
--   noop_removal             a command that needs the same permission as `remove_items`
--   summarize()              for a sorted set: see bridge/move
local function bridge_source(key, kind)
  if kind == 'lpush' or kind == 'rpush' then
    local list = { is_list = true, noop_removal = { 'LTRIM', key, 0, -1 } }
    function list.count_ready() return redis.call('LLEN', key) end
    function list.read_items(first, last)
      if kind == 'rpush' then return redis.call('LRANGE', key, first, last) end
      local items = redis.call('LRANGE', key, -1 - last, -1 - first)
      local count = #items
      for i = 1, count / 2 do items[i], items[count + 1 - i] = items[count + 1 - i], items[i] end
      return items
    end
    function list.remove_items(items)
      if kind == 'rpush' then redis.call('LTRIM', key, #items, -1) else redis.call('LTRIM', key, 0, -1 - #items) end
    end
    return list
  end

  -- The years 1973 to 5138 in the other unit. Seconds read as milliseconds would be due too early.
  local unit_ms, wrong_unit_start, wrong_unit_end = 1000, '1e11', '1e14'
  if kind == 'milliseconds' then unit_ms, wrong_unit_start, wrong_unit_end = 1, '1e8', '1e11' end
  local due_score = string.format('%.3f', now() / unit_ms)
  local function count_scores(min, max) return redis.call('ZCOUNT', key, min, max) end

  local set = { is_list = false, noop_removal = { 'ZREM', key, '' } }
  local first_rank = 0
  function set.count_ready()
    first_rank = 0
    if kind == 'seconds' then return count_scores('-inf', due_score) end
    local low_score_count = count_scores('-inf', '(' .. wrong_unit_start)
    if low_score_count > 0 then return low_score_count end
    first_rank = count_scores('-inf', '(' .. wrong_unit_end)
    return count_scores(wrong_unit_end, due_score)
  end
  function set.read_items(first, last) return redis.call('ZRANGE', key, first_rank + first, first_rank + last) end
  function set.remove_items(items) redis.call('ZREM', key, unpack(items)) end
  function set.summarize()
    local score = redis.call('ZRANGE', key, '(' .. due_score, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
    local delay_ms = math.min((tonumber(score) or math.huge) * unit_ms - now(), 60000)
    local wrong_unit_count = count_scores(wrong_unit_start, '(' .. wrong_unit_end)
    return { math.max(1, math.ceil(delay_ms)), redis.call('ZCARD', key), wrong_unit_count }
  end
  return set
end
