//! The messages of a key that is at its limit.
//!
//! A few wait in memory, so that a released permit is used again in the same call to Redis. The rest
//! are deferred, and are resumed as those start.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ackwell_store::format::Lane;
use ackwell_store::format::disposition::DeferralClass;
use ackwell_store::operations::flow::{Denial, DenialReason};

use super::HandlerFlow;
use crate::consumer::fetch::prefetch::PREFETCH_HORIZON;
use crate::consumer::in_flight::queues::QueuedEntry;
use crate::consumer::in_flight::waiting::{DeferralTarget, MAX_QUEUE_TIME};
use crate::consumer::in_flight::{InFlightEntry, InFlightTable, Wakeup};

/// How long after the last evidence a key is taken to have deferred messages, so that new ones are
/// deferred behind them with no call to Redis.
const BACKLOG_MEMORY: Duration = Duration::from_secs(1);
/// A message waits in memory only if its key's permit or rate should allow it within this time.
const MAX_BLOCK_TIME: Duration = Duration::from_millis(200);
const MAX_BLOCKED_PER_KEY: usize = 128;
const MAX_BLOCKED_COUNT: usize = 8192;
/// The range of an ordered group's delay before it asks again for a key.
const MIN_ORDERED_DELAY: Duration = Duration::from_millis(50);
const MAX_ORDERED_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct KeyState {
    pub permit_count: usize,
    /// It is in `changed_keys`.
    pub is_changed: bool,
    /// Its index in the request that is being built.
    pub request_index: Option<usize>,
    /// Where its last message came from.
    pub partition: usize,
    pub last_run_time: Option<Duration>,
    /// Its concurrency limit, as the last denial gave it.
    limit: Option<usize>,
    /// By priority, and then in the order read.
    blocked: VecDeque<QueuedEntry>,
    /// When its rate lets the blocked entries ask again.
    retry_at: Option<Instant>,
    /// When it was last known to have deferred messages.
    backlog_seen_at: Option<Instant>,
}

impl KeyState {
    fn has_backlog(&self, now: Instant) -> bool {
        self.backlog_seen_at.is_some_and(|seen_at| now < seen_at + BACKLOG_MEMORY)
    }

    pub fn is_idle(&self, now: Instant) -> bool {
        self.permit_count == 0
            && !self.is_changed
            && self.blocked.is_empty()
            && !self.has_backlog(now)
    }

    /// Returns how many entries may wait in memory: about what it starts within the prefetch horizon.
    fn get_block_capacity(&self) -> usize {
        let Some(limit) = self.limit.filter(|_| self.retry_at.is_none()) else {
            return MAX_BLOCKED_PER_KEY;
        };
        let round_count = match self.last_run_time {
            None => 1,
            Some(run_time) if run_time > MAX_BLOCK_TIME => 0,
            Some(run_time) => (PREFETCH_HORIZON.as_micros() / run_time.as_micros().max(1)).max(1),
        };
        (limit * round_count as usize).min(MAX_BLOCKED_PER_KEY)
    }

    /// Returns whether nothing in this worker would unblock its entries.
    pub fn is_stalled(&self) -> bool {
        self.permit_count == 0 && self.retry_at.is_none()
    }

    /// Returns whether more of its deferred messages should be resumed.
    pub fn needs_refill(&self) -> bool {
        self.backlog_seen_at.is_some() && self.blocked.len() <= self.get_block_capacity() / 2
    }
}

/// What a resumer must know of a key.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyWindow {
    pub blocked_count: usize,
    pub block_capacity: usize,
}

impl HandlerFlow {
    pub(super) fn get_key_state(&mut self, key: &Arc<str>) -> &mut KeyState {
        self.keys.entry(key.clone()).or_default()
    }

    /// Returns the shared copy of `key`, whose state then exists.
    pub(super) fn intern_key(&mut self, key: &str) -> Arc<str> {
        if let Some((key, _)) = self.keys.get_key_value(key) {
            return key.clone();
        }
        let key = Arc::<str>::from(key);
        self.keys.insert(key.clone(), KeyState::default());
        key
    }

    /// Removes the blocked entries that `is_selected` picks.
    pub fn extract_blocked(
        &mut self,
        is_selected: impl Fn(&QueuedEntry) -> bool,
    ) -> Vec<QueuedEntry> {
        let mut extracted = Vec::new();
        if self.blocked_count == 0 {
            return extracted;
        }
        for state in self.keys.values_mut() {
            state.blocked.retain(|queued| {
                let is_extracted = is_selected(queued);
                extracted.extend(is_extracted.then_some(*queued));
                !is_extracted
            });
        }
        self.blocked_count -= extracted.len();
        extracted
    }

    /// Moves to `admission` the blocked entries that a released permit or their rate may let start.
    pub(super) fn unblock_entries(&mut self, admission: &mut VecDeque<QueuedEntry>, now: Instant) {
        if self.blocked_count == 0 {
            self.timed_keys.clear();
            return;
        }
        let keys = &mut self.keys;
        let is_waiting =
            |key: &Arc<str>| keys.get(key).and_then(|state| state.retry_at) > Some(now);
        let due_keys: Vec<_> = self.timed_keys.extract_if(|key| !is_waiting(key)).collect();
        for key in due_keys.iter().chain(&self.changed_keys) {
            let Some(state) = keys.get_mut(key).filter(|state| state.retry_at <= Some(now)) else {
                continue;
            };
            let count = match (state.retry_at.take(), state.limit) {
                // One more than the limit allows finds out whether it has been raised.
                (None, Some(limit)) => limit.saturating_sub(state.permit_count) + 1,
                _ => MAX_BLOCKED_PER_KEY,
            };
            let count = count.min(state.blocked.len());
            admission.extend(state.blocked.drain(..count));
            self.blocked_count -= count;
        }
    }

    pub(super) fn get_next_unblock_time(&self) -> Option<Instant> {
        self.timed_keys.iter().filter_map(|key| self.keys.get(key)?.retry_at).min()
    }
}

impl InFlightEntry {
    pub(in crate::consumer::in_flight) fn get_key(&self) -> &str {
        self.entry.metadata().key.as_deref().unwrap_or_default()
    }

    fn is_high_priority(&self) -> bool {
        self.entry_ref.lane == Lane::High
            || self.entry.metadata().resumed_class == Some(DeferralClass::High)
    }
}

impl InFlightTable {
    /// Adds a new entry of a handler that is under flow control.
    pub(in crate::consumer::in_flight) fn insert_controlled(
        &mut self,
        handler: usize,
        mut queued: QueuedEntry,
        now: Instant,
    ) {
        let (in_flight, queues) = (&self.entries[queued.tag.index], &mut self.handlers[handler]);
        queued.is_checked =
            !queues.limits.flow.has_once && in_flight.entry.metadata().expires_ms.is_none();
        let lane = in_flight.entry_ref.lane;
        let state = queues.flow.keys.get(in_flight.get_key()).filter(|_| !self.is_ordered);
        let is_in_line = matches!(lane, Lane::Main | Lane::Low);
        if is_in_line && state.is_some_and(|state| state.has_backlog(now)) {
            return self.defer_to(queued.tag, DeferralTarget::KEY_TAIL, now);
        }
        let is_behind_blocked = state.is_some_and(|state| !state.blocked.is_empty());
        if is_behind_blocked && queued.is_checked && (is_in_line || lane == Lane::Resumed) {
            let key = queues.flow.intern_key(in_flight.get_key());
            return self.block_or_defer(handler, &key, queued, now);
        }
        queues.admission.push_back(queued);
        self.wake(Wakeup::AdmissionController { handler });
    }

    /// Holds back an entry that its key's limits do not allow.
    pub(super) fn deny_entry(
        &mut self,
        handler: usize,
        key: &Arc<str>,
        queued: QueuedEntry,
        denial: &Denial,
        now: Instant,
    ) {
        let flow = &mut self.handlers[handler].flow;
        let delay = denial.delay_ms.map(Duration::from_millis);
        let is_handler_open = flow.allowance.is_open;
        let state = flow.get_key_state(key);
        state.limit = denial.limit;
        let can_block = match denial.reason {
            // Only a release in this worker would unblock it.
            DenialReason::Concurrency => state.permit_count > 0 && !self.is_ordered,
            DenialReason::Rate => delay.is_some_and(|delay| delay <= MAX_BLOCK_TIME),
            DenialReason::Paused | DenialReason::Open | DenialReason::Failed => false,
        };
        if can_block {
            state.retry_at = delay.map(|delay| now + delay);
            if delay.is_some() {
                flow.timed_keys.insert(key.clone());
            }
            return self.block_or_defer(handler, key, queued, now);
        }
        if self.is_ordered {
            let delay =
                delay.unwrap_or(MAX_ORDERED_DELAY / 4).clamp(MIN_ORDERED_DELAY, MAX_ORDERED_DELAY);
            return self.defer_to(
                queued.tag,
                DeferralTarget { delay, ..DeferralTarget::KEY_TAIL },
                now,
            );
        }
        match denial.reason {
            // Each probe must find other messages at the front.
            DenialReason::Failed if is_handler_open => self.defer_last(queued.tag, now),
            DenialReason::Failed => self.defer_to(queued.tag, DeferralTarget::KEY_TAIL, now),
            DenialReason::Open => {
                state.backlog_seen_at = Some(now);
                self.defer_to(queued.tag, DeferralTarget::KEY_TAIL, now);
            }
            _ => self.defer_behind_key(handler, key, queued, now),
        }
    }

    fn block_or_defer(
        &mut self,
        handler: usize,
        key: &Arc<str>,
        queued: QueuedEntry,
        now: Instant,
    ) {
        let queues = &mut self.handlers[handler];
        // A fast handler's blocked entries count towards its prefetch, which bounds them.
        let is_unbounded =
            self.is_ordered || queues.get_demand(self.max_prefetch_count, now).is_fast();
        let has_memory = queues.flow.blocked_count < MAX_BLOCKED_COUNT;
        let get_rank = |queued: &QueuedEntry| {
            (!self.entries[queued.tag.index].is_high_priority(), queued.tag.serial)
        };
        let state = queues.flow.get_key_state(key);
        let index = state.blocked.partition_point(|other| get_rank(other) < get_rank(&queued));
        state.blocked.insert(index, queued);
        let is_full = !has_memory || state.blocked.len() > state.get_block_capacity();
        match state.blocked.pop_back_if(|_| is_full && !is_unbounded) {
            Some(last) => self.defer_behind_key(handler, key, last, now),
            None => queues.flow.blocked_count += 1,
        }
    }

    fn defer_behind_key(
        &mut self,
        handler: usize,
        key: &Arc<str>,
        queued: QueuedEntry,
        now: Instant,
    ) {
        let in_flight = &self.entries[queued.tag.index];
        let is_first = matches!(in_flight.entry_ref.lane, Lane::Resumed | Lane::Retry);
        let state = self.handlers[handler].flow.get_key_state(key);
        state.backlog_seen_at = Some(now);
        state.partition = in_flight.partition;
        self.defer_to(queued.tag, DeferralTarget { is_first, ..DeferralTarget::KEY_TAIL }, now);
    }

    /// Defers the blocked entries of `key`, ahead of those that were deferred behind them.
    pub(super) fn defer_blocked(&mut self, handler: usize, key: &Arc<str>, now: Instant) {
        let flow = &mut self.handlers[handler].flow;
        let Some(state) = flow.keys.get_mut(key).filter(|state| !state.blocked.is_empty()) else {
            return;
        };
        let blocked = std::mem::take(&mut state.blocked);
        state.backlog_seen_at = Some(now);
        flow.blocked_count -= blocked.len();
        for queued in blocked {
            let target = DeferralTarget { is_first: true, ..DeferralTarget::KEY_TAIL };
            self.defer_to(queued.tag, target, now);
        }
    }

    /// Defers blocked entries that have waited too long, and forgets idle keys.
    pub(in crate::consumer::in_flight) fn release_stale_keys(
        &mut self,
        handler: usize,
        now: Instant,
    ) {
        let flow = &mut self.handlers[handler].flow;
        flow.keys.retain(|_, state| !state.is_idle(now));
        if self.is_ordered || flow.blocked_count == 0 {
            return;
        }
        let is_stale = |queued: &QueuedEntry| now > queued.queued_at + MAX_QUEUE_TIME;
        let stale =
            flow.keys.iter().filter(|(_, state)| state.blocked.front().is_some_and(is_stale));
        for key in stale.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.defer_blocked(handler, &key, now);
        }
    }

    /// Returns the keys whose deferred messages in `partition` should be resumed now.
    pub fn take_due_keys(&mut self, handler: usize, partition: usize) -> Vec<Arc<str>> {
        let due_keys = self.handlers[handler].flow.due_keys.remove(&partition);
        due_keys.map(Vec::from_iter).unwrap_or_default()
    }

    /// Returns how many entries of `key` wait in memory, and how many may under the concurrency `limit`.
    pub fn get_key_window(&mut self, handler: usize, key: &str, limit: Option<usize>) -> KeyWindow {
        let flow = &mut self.handlers[handler].flow;
        let key = flow.intern_key(key);
        let state = flow.get_key_state(&key);
        state.limit = limit.or(state.limit);
        KeyWindow { blocked_count: state.blocked.len(), block_capacity: state.get_block_capacity() }
    }

    /// Records whether `key` has deferred messages in `partition` that its limits hold back.
    pub fn set_key_backlog(
        &mut self,
        handler: usize,
        partition: usize,
        key: &str,
        has_backlog: bool,
        now: Instant,
    ) {
        let flow = &mut self.handlers[handler].flow;
        if has_backlog {
            flow.intern_key(key);
        }
        if let Some(state) = flow.keys.get_mut(key) {
            state.partition = partition;
            state.backlog_seen_at = has_backlog.then_some(now);
        }
    }
}
