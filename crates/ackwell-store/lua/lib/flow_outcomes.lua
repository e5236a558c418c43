-- requires: circuit_breaker, flow_state, now, unpack_record
-- keys: flow
-- Applies the outcomes of runs to key pauses and circuit breakers.
-- A `subject` is a handler or one of its keys: { field, state, breaker (its options, or nil), is_changed }.
local flow_outcomes = {}

do
  local MIN_HOLD_MS = 100

  local function change_state(subject)
    subject.state, subject.is_changed = subject.state or {}, true
    return subject.state
  end

  -- Returns the subject whose successes show that a failure was its message's own.
  local function get_witness(handler, key)
    return key.breaker and key or handler
  end

  local function format_hold_field(handler, message_id)
    return '\t' .. handler.field .. '\n' .. message_id
  end

  local function remove_hold(handler, key, message_id)
    local field, witness = format_hold_field(handler, message_id), get_witness(handler, key)
    if redis.call('HEXISTS', flow, field) == 0 then return end
    flow_state.remove(field)
    local state = change_state(witness)
    state.hold_count = (state.hold_count or 1) - 1
    if state.hold_count == 0 then state.hold_count, state.hold_until = nil, nil end
  end

  -- Keeps a last failure until it is known whether the message or an outage caused it.
  local function hold_last_failure(handler, key, outcome)
    local field, witness = format_hold_field(handler, outcome.message_id), get_witness(handler, key)
    local previous, options = unpack_record(redis.call('HGET', flow, field)), witness.breaker
    local first_failed_at = previous and previous.first_failed_at or now()
    if now() - first_failed_at >= options.max_outage_ms then
      remove_hold(handler, key, outcome.message_id)
      return { action = 'counted' }
    end
    local delay_ms = math.max(options.min_probe_interval_ms, MIN_HOLD_MS, now() - first_failed_at)
    delay_ms = math.min(delay_ms, options.max_probe_interval_ms)
    local expires_at = now() + options.max_outage_ms + 10 * options.max_probe_interval_ms
    flow_state.save(field, { first_failed_at = first_failed_at, failed_at = now(), cause = outcome.cause }, expires_at)
    local state = change_state(witness)
    state.hold_count, state.hold_until = (state.hold_count or 0) + (previous and 0 or 1), expires_at
    return { action = 'hold', delay_ms = delay_ms }
  end

  -- `outcome` is a { kind, id_hash, message_id, is_probe, is_exhausted, elapsed_ms, pause_ms, cause }.
  function flow_outcomes.record(handler, key, outcome)
    if outcome.kind == 'pause' then
      local state = change_state(key)
      state.paused_until = math.max(state.paused_until or 0, now() + outcome.pause_ms + 1)
    elseif outcome.kind == 'success' then
      if outcome.is_exhausted then remove_hold(handler, key, outcome.message_id) end
      for _, subject in ipairs({ handler, key }) do
        if subject.breaker and subject.state then
          circuit_breaker.record_success(change_state(subject), now() - outcome.elapsed_ms, outcome.is_probe)
        end
      end
    else
      for _, subject in ipairs({ handler, key }) do
        if subject.breaker then
          circuit_breaker.record_failure(
            change_state(subject), subject.breaker, outcome.id_hash, outcome.is_probe, outcome.is_exhausted)
        end
      end
    end
  end

  -- Returns what becomes of a message that failed. Call it once all outcomes are recorded.
  function flow_outcomes.resolve_failure(handler, key, outcome)
    local is_open = false
    for _, subject in ipairs({ handler, key }) do
      if subject.breaker and circuit_breaker.is_in_outage(subject.state, subject.breaker) then return { action = 'uncounted' } end
      is_open = is_open or (subject.breaker and subject.state.opened_at)
    end
    if not outcome.cause then return { action = 'counted' } end
    if not is_open then return hold_last_failure(handler, key, outcome) end
    remove_hold(handler, key, outcome.message_id)
    return { action = 'counted' }
  end

  -- Returns the error of a held last failure, if another message has succeeded since with no outage between.
  function flow_outcomes.confirm_last_failure(handler, key, message_id)
    local hold = unpack_record(redis.call('HGET', flow, format_hold_field(handler, message_id)))
    local witness_state = get_witness(handler, key).state
    if not hold or not witness_state or (witness_state.succeeded_at or 0) < hold.failed_at then return nil end
    for _, subject in ipairs({ handler, key }) do
      if subject.breaker and circuit_breaker.has_been_open_since(subject.state or {}, hold.failed_at) then return nil end
    end
    remove_hold(handler, key, message_id)
    return hold.cause
  end

  function flow_outcomes.save(subject)
    local state = subject.state
    if (state.paused_until or 0) <= now() then state.paused_until = nil end
    local expires_at = math.max(circuit_breaker.get_expiry(state), state.paused_until or 0, state.hold_until or 0)
    flow_state.save(subject.field, state, expires_at)
  end
end
