-- requires: now
-- keys: outbox, done
-- Adds follow-ups to the group's outbox. From ARGV[first_index] to ARGV[last_index], each has its record,
-- its token or '', and the token's window_ms. One whose token an earlier commit recorded is left out.
local function commit_follow_ups(first_index, last_index)
  local is_new_token = { [''] = true }
  for i = first_index, last_index, 3 do
    local token = ARGV[i + 1]
    if is_new_token[token] == nil then
      is_new_token[token] = (tonumber(redis.call('ZSCORE', done, token)) or 0) <= now()
      redis.call('ZADD', done, now() + ARGV[i + 2], token)
    end
    if is_new_token[token] then redis.call('XADD', outbox, '*', 'message', ARGV[i]) end
  end
end
