//! Applies Redis's reply to a request for permits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ackwell_store::format::Reason;
use ackwell_store::format::disposition::Disposition;
use ackwell_store::operations::flow::{Denial, DenialReason, ExchangeResponse};

use super::requests::MAX_REQUEST_COUNT;
use super::{EntryPermit, PermitRequest};
use crate::consumer::in_flight::queues::QueuedEntry;
use crate::consumer::in_flight::{InFlightTable, WaitingEntry, Wakeup};

/// A handler that is at its limit asks again at least this often, since the limit may be raised.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How soon a probe is tried again, if each message that was read has failed in this outage.
const PROBE_RETRY_DELAY: Duration = Duration::from_millis(25);

/// The times of one call.
pub(crate) struct ExchangeTimes {
    pub sent_at: Instant,
    pub now: Instant,
    pub lease: Duration,
    /// Workers race for each start of a rate. Without jitter, the same one could win them all.
    pub jitter: Duration,
}

/// What is left to give out for one key.
#[derive(Default)]
struct KeyGrant {
    granted_count: usize,
    is_probe: bool,
    /// Its `allowed_count` goes down with each entry.
    denial: Option<Denial>,
}

impl InFlightTable {
    /// Applies `response`. Returns the entries that it makes dead letters.
    pub fn finish_exchange(
        &mut self,
        handler: usize,
        request: &PermitRequest,
        response: &ExchangeResponse,
        times: &ExchangeTimes,
    ) -> Vec<(WaitingEntry, Disposition)> {
        let now = times.now;
        self.renew_permit_lease(handler, request, response, times);
        let mut dead_letters =
            self.finish_reported(handler, request.outcomes.len(), &response.resolutions);
        dead_letters.extend(self.finish_confirmed_failures(handler, request, response, now));

        let mut grants = list_grants(request, response);
        self.apply_grants(handler, request, &mut grants, now);
        for (index, (requested, grant)) in request.keys.iter().zip(&grants).enumerate() {
            let has_closed = response.closed_indexes.contains(&(index as isize));
            self.update_key(
                handler,
                &requested.key,
                grant,
                (requested.was_changed, has_closed),
                now,
            );
        }

        let queues = &mut self.handlers[handler];
        let has_only_failed =
            response.denials.iter().any(|denial| denial.reason == DenialReason::Failed);
        if queues.flow.is_probe_due() && has_only_failed && queues.admission.is_empty() {
            queues.flow.allowance.free_count = Some(0);
            queues.flow.retry_at = Some(now + PROBE_RETRY_DELAY);
        }
        self.wake(Wakeup::Executor { handler });
        self.wake(Wakeup::Fetcher);
        self.wake(Wakeup::Resumer { handler });
        dead_letters
    }

    fn renew_permit_lease(
        &mut self,
        handler: usize,
        request: &PermitRequest,
        response: &ExchangeResponse,
        times: &ExchangeTimes,
    ) {
        if response.is_new_holder && self.is_flow_active(handler) {
            // Others may have been given the permits of an earlier lease. Running calls claim theirs again.
            self.revoke_ready(handler, |_| true);
            let flow = &mut self.handlers[handler].flow;
            let held_keys = flow.keys.iter().filter(|(_, state)| state.permit_count > 0);
            for key in held_keys.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                flow.mark_changed(&key);
            }
        }
        let flow = &mut self.handlers[handler].flow;
        flow.is_in_doubt = false;
        flow.lease_end = Some(times.sent_at + times.lease);
        flow.renew_at = Some(times.sent_at + times.lease / 4);
        flow.call_permit_count = request.call_count + response.granted_call_count;
        flow.recorded_call_count = flow.call_permit_count;
        if flow.is_active {
            flow.allowance = response.handler;
            let delay = match Duration::from_millis(response.handler.delay_ms) {
                Duration::ZERO if !response.handler.is_open => None,
                // A probe is due. Another worker may send it.
                Duration::ZERO => Some(MAX_RETRY_DELAY),
                delay => Some(delay.min(MAX_RETRY_DELAY) + times.jitter),
            };
            flow.retry_at = delay.map(|delay| times.now + delay);
        }
    }

    fn finish_confirmed_failures(
        &mut self,
        handler: usize,
        request: &PermitRequest,
        response: &ExchangeResponse,
        now: Instant,
    ) -> Vec<(WaitingEntry, Disposition)> {
        let mut dead_letters = Vec::new();
        for failure in &response.confirmed_failures {
            let Some((_, message)) = request.exhausted_entries.get(failure.index) else { continue };
            let admission = &mut self.handlers[handler].admission;
            let position = admission.iter().position(|queued| queued.tag == message.tag);
            if position.and_then(|position| admission.remove(position)).is_some() {
                let disposition = Disposition::DeadLetter {
                    reason: Reason::Failed,
                    cause: failure.cause.as_str().into(),
                    attempts: message.entry.metadata().attempts,
                };
                self.skip(message.tag, disposition.clone(), now);
                dead_letters.push((message.clone(), disposition));
            }
        }
        dead_letters
    }

    /// Decides on each requested entry that is still in the admission queue.
    fn apply_grants(
        &mut self,
        handler: usize,
        request: &PermitRequest,
        grants: &mut [KeyGrant],
        now: Instant,
    ) {
        let queues = &mut self.handlers[handler];
        let must_defer =
            queues.flow.allowance.is_open && !queues.flow.is_probe_due() && !self.is_ordered;
        // They are within the first entries, and nothing is added at the front during a call.
        let requested_count: usize =
            request.keys.iter().map(|requested| requested.requested_count).sum();
        let positions = queues.admission.iter().enumerate().take(MAX_REQUEST_COUNT);
        let requested = positions.filter(|(_, queued)| queued.request_index.is_some());
        let length = requested.take(requested_count).last().map_or(0, |(position, _)| position + 1);
        let front: Vec<_> = queues.admission.drain(..length).collect();

        let mut waiting = Vec::new();
        for mut queued in front {
            let Some(key_index) = queued.request_index.take() else {
                waiting.push(queued);
                continue;
            };
            let (key, grant) = (&request.keys[key_index].key, &mut grants[key_index]);
            let denial = grant.take_denial();
            if grant.granted_count > 0 {
                grant.granted_count -= 1;
                let permit = EntryPermit { key: key.clone(), is_probe: grant.is_probe };
                self.grant_entry(handler, queued, permit, now);
            } else if let Some(denial) = denial {
                self.deny_entry(handler, key, queued, &denial, now);
            } else if must_defer {
                self.defer_last(queued.tag, now);
            } else {
                waiting.push(queued);
            }
        }
        for queued in waiting.into_iter().rev() {
            self.handlers[handler].admission.push_front(queued);
        }
    }

    fn grant_entry(
        &mut self,
        handler: usize,
        queued: QueuedEntry,
        permit: EntryPermit,
        now: Instant,
    ) {
        let in_flight = &mut self.entries[queued.tag.index];
        let state = self.handlers[handler].flow.get_key_state(&permit.key);
        state.permit_count += 1;
        state.partition = in_flight.partition;
        in_flight.permit = Some(permit);
        self.make_ready(handler, queued.tag, now);
    }

    fn update_key(
        &mut self,
        handler: usize,
        key: &Arc<str>,
        grant: &KeyGrant,
        (has_released, has_closed): (bool, bool),
        now: Instant,
    ) {
        if grant.granted_count > 0 {
            // Its entry has left the admission queue meanwhile.
            self.handlers[handler].flow.mark_changed(key);
        }
        let is_stopped = grant.denial.is_some_and(|denial| {
            matches!(denial.reason, DenialReason::Paused | DenialReason::Open)
        });
        let Some(state) = self.handlers[handler].flow.keys.get(key) else { return };
        if !self.is_ordered && (is_stopped || (grant.denial.is_some() && state.is_stalled())) {
            self.defer_blocked(handler, key, now);
        }
        let flow = &mut self.handlers[handler].flow;
        let Some(state) = flow.keys.get(key) else { return };
        let partition = state.partition;
        let is_due = has_closed || (has_released && !is_stopped && state.needs_refill());
        if state.is_idle(now) {
            flow.keys.remove(key);
        }
        if is_due && !self.is_ordered {
            flow.due_keys.entry(partition).or_default().insert(key.clone());
            self.wake(Wakeup::DueKeys { partition });
        }
    }
}

impl KeyGrant {
    /// Counts one entry of the key. Returns the denial, if it applies to that entry.
    fn take_denial(&mut self) -> Option<Denial> {
        let denial = self.denial.as_mut()?;
        if denial.allowed_count > 0 {
            denial.allowed_count -= 1;
            return None;
        }
        // That reason is about the first entry alone.
        if denial.reason == DenialReason::Failed { self.denial.take() } else { self.denial }
    }
}

fn list_grants(request: &PermitRequest, response: &ExchangeResponse) -> Vec<KeyGrant> {
    let mut grants: Vec<_> = request.keys.iter().map(|_| KeyGrant::default()).collect();
    for (grant, count) in grants.iter_mut().zip(&response.granted_counts) {
        grant.granted_count = *count;
    }
    for denial in &response.denials {
        if let Some(grant) = grants.get_mut(denial.key_index) {
            grant.denial = Some(*denial);
        }
    }
    for index in &response.probe_indexes {
        if let Some(grant) = grants.get_mut(*index) {
            grant.is_probe = true;
        }
    }
    grants
}
