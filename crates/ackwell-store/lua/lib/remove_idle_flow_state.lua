-- requires: count_key_permits, flow_state, get_permit_holders
-- keys: permits
-- Removes some expired records of flow control, and permits of dead workers. Returns whether more may remain.
local function remove_idle_flow_state()
  local RECORD_LIMIT, SAMPLE_SIZE = 2000, 500
  local holders = get_permit_holders()
  if not next(holders) then redis.call('UNLINK', permits) end
  local sample, removed_count = redis.call('HRANDFIELD', permits, SAMPLE_SIZE, 'WITHVALUES'), 0
  for index = 1, #sample, 2 do
    if sample[index] ~= 'holders' and count_key_permits(sample[index + 1], holders) == 0 then
      removed_count = removed_count + redis.call('HDEL', permits, sample[index])
    end
  end
  return flow_state.remove_expired(RECORD_LIMIT) == RECORD_LIMIT or removed_count > SAMPLE_SIZE / 2
end
