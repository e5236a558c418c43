//! The table's side of flow control: which permits this worker holds, and what waits for one.
//!
//! Under flow control, every entry goes through the admission queue and needs a permit from Redis.
//!
//! ```text
//! admission -> requested -> ready -> running -> reporting -> finished
//!     ^            |-> blocked behind its key, for a moment
//!     +------------+-> deferred
//! ```
//!
//! `requests` builds each call to Redis, `grants` applies its reply, `keys` holds back the messages
//! of a key that is at its limit, and `outcomes` releases permits.

mod grants;
mod keys;
mod outcomes;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ackwell_store::operations::flow::HandlerAllowance;

pub(crate) use self::grants::ExchangeTimes;
use self::keys::KeyState;
pub(crate) use self::keys::KeyWindow;
pub(crate) use self::outcomes::RunOutcome;
pub(crate) use self::requests::{NextExchange, PermitRequest};
use super::{InFlightTable, Wakeup};
use crate::handler::DeliveryTag;

/// For this long after a handler has paused a key, it stays under flow control whatever the polls say.
const ACTIVATION_GRACE: Duration = Duration::from_secs(2);

/// The settings of a handler that flow control applies.
#[derive(Clone, Copy, Default)]
pub(crate) struct FlowOptions {
    /// It is under flow control even with no pause and no override.
    pub is_required: bool,
    /// It defers into one queue for each key, and reads past a key's backlog.
    pub is_fair: bool,
    pub has_once: bool,
    pub has_breaker: bool,
    pub has_rate: bool,
    pub has_handler_rate: bool,
    pub global_concurrency: Option<usize>,
}

/// What an entry holds under flow control.
pub(super) struct EntryPermit {
    key: Arc<str>,
    is_probe: bool,
}

/// What the table keeps for each handler.
#[derive(Default)]
pub(super) struct HandlerFlow {
    pub is_active: bool,
    /// When its handler last paused a key.
    paused_key_at: Option<Instant>,
    keys: HashMap<Arc<str>, KeyState>,
    /// The keys whose permit count Redis has yet to learn.
    changed_keys: Vec<Arc<str>>,
    /// The keys whose blocked entries wait for a time.
    timed_keys: HashSet<Arc<str>>,
    pub blocked_count: usize,
    /// By partition, the keys whose deferred messages should be resumed now.
    due_keys: HashMap<usize, HashSet<Arc<str>>>,
    /// What Redis has yet to confirm.
    outcomes: Vec<RunOutcome>,
    pub running_call_count: usize,
    /// How many calls may run at once. Redis counts at least as many.
    call_permit_count: usize,
    /// The calls that Redis counts for this worker.
    recorded_call_count: usize,
    /// A call has no reply yet, or failed, so Redis may count other permits than these.
    is_in_doubt: bool,
    /// Permits are used only before this. A process that was frozen must not start what another has since.
    lease_end: Option<Instant>,
    renew_at: Option<Instant>,
    pub allowance: HandlerAllowance,
    /// The handler's limits allow no start before this, unless a permit is released here.
    retry_at: Option<Instant>,
}

impl HandlerFlow {
    pub fn new(options: &FlowOptions, batch_size: usize) -> Self {
        let free_count = options.global_concurrency.map(|limit| limit * batch_size);
        Self {
            is_active: options.is_required,
            // The first reply says what a rate allows.
            allowance: HandlerAllowance {
                free_count: if options.has_handler_rate { Some(0) } else { free_count },
                ..HandlerAllowance::default()
            },
            ..Self::default()
        }
    }

    pub fn can_start_call(&self, now: Instant) -> bool {
        !self.is_active
            || (self.running_call_count < self.call_permit_count
                && self.lease_end.is_some_and(|lease_end| now < lease_end))
    }

    /// Returns whether Redis counts permits of this worker, or has yet to learn an outcome.
    pub fn has_unreported_state(&self) -> bool {
        self.recorded_call_count > 0
            || self.is_in_doubt
            || !self.changed_keys.is_empty()
            || !self.outcomes.is_empty()
    }

    /// Returns whether the handler's breaker is waiting for a message to probe with.
    pub fn is_probe_due(&self) -> bool {
        self.is_active && self.allowance.is_open && self.allowance.free_count != Some(0)
    }
}

/// A key's permit that outlives its entry, since the handler still blocks its thread.
pub(super) struct OverduePermit {
    tag: DeliveryTag,
    handler: usize,
    key: Arc<str>,
}

impl InFlightTable {
    pub fn is_flow_active(&self, handler: usize) -> bool {
        self.handlers[handler].flow.is_active
    }

    pub fn has_active_flow(&self) -> bool {
        self.handlers.iter().any(|queues| queues.flow.is_active)
    }

    /// Returns whether a shutdown that ended now would leave permits to expire.
    pub fn has_unreleased_permits(&self) -> bool {
        self.handlers.iter().any(|queues| queues.flow.has_unreported_state())
    }

    /// Records whether the group's state in one shard puts every handler under flow control.
    pub fn set_controlled(&mut self, shard: usize, is_controlled: bool, now: Instant) {
        if is_controlled {
            self.controlled_shards.insert(shard);
        } else {
            self.controlled_shards.remove(&shard);
        }
        for handler in 0..self.handlers.len() {
            let queues = &self.handlers[handler];
            let is_active = queues.limits.flow.is_required
                || !self.controlled_shards.is_empty()
                || queues.flow.paused_key_at.is_some_and(|time| now < time + ACTIVATION_GRACE);
            self.set_flow_active(handler, is_active);
        }
    }

    fn set_flow_active(&mut self, handler: usize, is_active: bool) {
        let queues = &mut self.handlers[handler];
        if std::mem::replace(&mut queues.flow.is_active, is_active) == is_active {
            return;
        }
        if is_active {
            self.revoke_ready(handler, |_| true);
        } else {
            queues.flow.allowance = HandlerAllowance::default();
            queues.flow.retry_at = None;
            let blocked = queues.flow.extract_blocked(|_| true);
            queues.admission.extend(blocked);
        }
        self.wake(Wakeup::AdmissionController { handler });
        self.wake(Wakeup::Executor { handler });
        self.wake(Wakeup::Resumer { handler });
    }
}
