-- requires: now
-- keys: candidates
-- constants: CANDIDATE_RECORD_MS
-- Lists a poison candidate for `status`. The record expires, since 0.1 workers do not remove it.
local function record_candidate(message_id)
  redis.call('ZADD', candidates, now() + CANDIDATE_RECORD_MS, message_id)
end
