//! What the table keeps for each handler.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::flow::{FlowOptions, HandlerFlow};
use crate::consumer::fetch::prefetch::{
    MAX_READ_COUNT, PrefetchController, count_starts_in_horizon,
};
use crate::handler::DeliveryTag;
use crate::telemetry::OutcomeCounters;

/// Entries that have waited this long for a permit count as held back, whatever the reason.
const MAX_REPLY_WAIT: Duration = Duration::from_millis(200);

/// The settings of a handler that the table applies.
pub(crate) struct HandlerLimits {
    /// The most messages that it runs at once.
    pub capacity: usize,
    pub batch_wait: Duration,
    pub max_attempts: u32,
    pub needs_admission: bool,
    /// How many messages its `rate` lets start within the prefetch horizon.
    pub rate_prefetch_count: Option<usize>,
    /// The time between two starts of one key, if it has `rate_per_key`.
    pub key_interval_ms: Option<f64>,
    pub flow: FlowOptions,
    pub routes: Vec<RouteLimits>,
}

impl HandlerLimits {
    /// Returns the most messages in one call of any route.
    pub fn get_batch_size(&self) -> usize {
        self.routes.iter().map(|route| route.batch_size).max().unwrap_or(1)
    }
}

pub(crate) struct RouteLimits {
    pub type_name: &'static str,
    /// The most messages in one call.
    pub batch_size: usize,
    pub is_job: bool,
    pub outcomes: OutcomeCounters,
}

#[derive(Clone, Copy)]
pub(super) struct QueuedEntry {
    pub tag: DeliveryTag,
    pub queued_at: Instant,
    /// In the admission queue: the time before which its key's rate would refuse it.
    pub not_before: Option<Instant>,
    /// In the admission queue: it has passed all but the rates.
    pub is_checked: bool,
    /// In the admission queue: the index of its key in the request for permits that is in flight.
    pub request_index: Option<usize>,
}

impl QueuedEntry {
    pub fn new(tag: DeliveryTag, queued_at: Instant) -> Self {
        Self { tag, queued_at, not_before: None, is_checked: false, request_index: None }
    }
}

pub(super) struct HandlerQueues {
    pub limits: HandlerLimits,
    /// Entries that wait for `once` or a rate.
    pub admission: VecDeque<QueuedEntry>,
    /// Entries that wait for an executor.
    pub ready: VecDeque<QueuedEntry>,
    /// Poison candidates that wait for the process's limit. They hold back no other message.
    pub candidates: VecDeque<QueuedEntry>,
    pub running_count: usize,
    /// What resumers are taking from the deferral queues.
    pub reserved_count: usize,
    pub prefetch: PrefetchController,
    /// A moving average of its calls.
    pub mean_duration: Duration,
    /// Completions since the fetcher was last woken.
    pub unreported_count: usize,
    pub can_defer: bool,
    /// Deferred messages are waiting for its permits, so new ones must go behind them.
    pub is_saturated: bool,
    /// Redis may be granting their keys' rate permits to entries of `admission`.
    pub is_admitting: bool,
    pub over_limit_since: Option<Instant>,
    pub last_deferred_at: Option<Instant>,
    pub flow: HandlerFlow,
}

/// How many entries a handler can use now.
pub(super) struct HandlerDemand {
    /// Negative if it holds more than it will soon start.
    pub free_count: isize,
    pub prefetch_count: usize,
}

impl HandlerDemand {
    /// Deferring would cost more than waiting for a handler that finishes a full read in a horizon.
    pub fn is_fast(&self) -> bool {
        self.prefetch_count >= MAX_READ_COUNT
    }
}

impl HandlerQueues {
    pub fn new(limits: HandlerLimits, can_defer: bool, now: Instant) -> Self {
        Self {
            prefetch: PrefetchController::new(limits.capacity, now),
            flow: HandlerFlow::new(&limits.flow, limits.get_batch_size()),
            limits,
            admission: VecDeque::new(),
            ready: VecDeque::new(),
            candidates: VecDeque::new(),
            running_count: 0,
            reserved_count: 0,
            mean_duration: Duration::ZERO,
            unreported_count: 0,
            can_defer,
            is_saturated: false,
            is_admitting: false,
            over_limit_since: None,
            last_deferred_at: None,
        }
    }

    /// An entry that left with its key's rate permit would wait a whole interval for the next.
    pub fn has_key_rate(&self) -> bool {
        self.limits.key_interval_ms.is_some()
    }

    /// Returns whether its waiting entries should start, or be denied, as soon as Redis answers.
    /// Deferring them would only slow a handler that has free executors.
    pub fn waits_only_for_reply(&self, now: Instant) -> bool {
        self.flow.is_active
            && self.running_count + self.ready.len() < self.limits.capacity
            && self.flow.allowance.free_count.is_none_or(|count| count >= self.admission.len())
            && self.admission.front().is_some_and(|first| now < first.queued_at + MAX_REPLY_WAIT)
    }

    pub fn count_waiting(&self) -> usize {
        self.admission.len() + self.ready.len()
    }

    pub fn get_demand(&mut self, max_prefetch_count: usize, now: Instant) -> HandlerDemand {
        let mut prefetch_count = self.prefetch.get_prefetch_count(now).min(max_prefetch_count);
        let mut limit = self.limits.capacity + prefetch_count;
        if self.flow.is_active {
            let allowance = self.flow.allowance;
            let rate_count = allowance.interval_ms.map_or(usize::MAX, count_starts_in_horizon);
            prefetch_count = prefetch_count.min(rate_count);
            if let Some(free_count) = allowance.free_count {
                // One call's messages always wait, so that this worker gets its turn.
                let waiting_count = match allowance.is_open {
                    true => 0,
                    false => prefetch_count.max(self.limits.get_batch_size()),
                };
                limit =
                    limit.min(self.running_count + self.ready.len() + free_count + waiting_count);
            }
        } else if let Some(rate_prefetch_count) = self.limits.rate_prefetch_count {
            // Free permits are no use to messages that must wait for the rate.
            limit = limit.min(self.running_count + self.ready.len() + rate_prefetch_count);
            prefetch_count = prefetch_count.min(rate_prefetch_count);
        }
        let mut load = self.running_count + self.count_waiting() + self.reserved_count;
        if prefetch_count >= MAX_READ_COUNT {
            load += self.flow.blocked_count;
        }
        HandlerDemand { free_count: limit as isize - load as isize, prefetch_count }
    }
}
