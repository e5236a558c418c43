//! Releases permits, and keeps the outcomes that Redis must learn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ackwell_store::format::Reason;
use ackwell_store::format::disposition::Disposition;
use ackwell_store::operations::flow::{OutcomeKind, Resolution};

use super::{EntryPermit, HandlerFlow, OverduePermit};
use crate::consumer::in_flight::{
    EntryState, InFlightEntry, InFlightTable, RouteId, WaitingEntry, Wakeup,
};
use crate::handler::DeliveryTag;

/// How a run ended, for a circuit breaker or a key's pause.
#[derive(Clone)]
pub(crate) struct RunOutcome {
    pub kind: OutcomeKind,
    pub key: Arc<str>,
    /// A success has none, unless its attempts were spent before this run.
    pub message: Option<WaitingEntry>,
    pub is_probe: bool,
    pub is_exhausted: bool,
    pub started_at: Instant,
    pub pause: Duration,
    /// What the entry waits to finish with. A success does not wait.
    pub disposition: Option<Disposition>,
}

impl HandlerFlow {
    fn release_permit(&mut self, key: &Arc<str>, run_time: Option<Duration>) {
        let state = self.get_key_state(key);
        state.permit_count -= 1;
        state.last_run_time = run_time.or(state.last_run_time);
        self.mark_changed(key);
    }

    pub(super) fn mark_changed(&mut self, key: &Arc<str>) {
        if !std::mem::replace(&mut self.get_key_state(key).is_changed, true) {
            self.changed_keys.push(key.clone());
        }
    }
}

/// A permanent failure says nothing of an outage.
fn classify_disposition(disposition: &Disposition, is_job: bool) -> Option<OutcomeKind> {
    match disposition {
        // It was skipped, since a job that succeeds commits its output.
        Disposition::Ack if is_job => None,
        Disposition::Ack | Disposition::Commit(_) => Some(OutcomeKind::Success),
        Disposition::Retry { .. } | Disposition::DeadLetter { reason: Reason::Failed, .. } => {
            Some(OutcomeKind::Failure)
        }
        _ => None,
    }
}

impl InFlightTable {
    /// Records that a running entry's handler has asked to pause `key`. Its disposition follows.
    pub fn request_key_pause(
        &mut self,
        tag: DeliveryTag,
        key: &str,
        pause: Duration,
        now: Instant,
    ) {
        let Some(in_flight) = self.get_mut(tag) else { return };
        let Some(RouteId { handler, .. }) = in_flight.route_id else { return };
        in_flight.key_pause = Some(pause);
        in_flight.entry.metadata_mut().key = Some(key.to_owned());
        self.handlers[handler].flow.paused_key_at = Some(now);
        self.set_flow_active(handler, true);
        self.revoke_ready(handler, |in_flight| in_flight.get_key() == key);
    }

    /// Finishes an entry whose handler blocks its thread. Its key's permit is held until that returns.
    pub fn finish_overdue(&mut self, tag: DeliveryTag, disposition: Disposition) {
        if self.overdue_permits.iter().any(|permit| permit.tag == tag) {
            return;
        }
        let in_flight = self.get(tag);
        let permit = in_flight.and_then(|in_flight| {
            Some((in_flight.route_id?.handler, in_flight.permit.as_ref()?.key.clone()))
        });
        self.finish(tag, disposition);
        if let Some((handler, key)) = permit {
            self.handlers[handler].flow.get_key_state(&key).permit_count += 1;
            self.overdue_permits.push(OverduePermit { tag, handler, key });
        }
    }

    /// Releases the overdue permits that `is_selected` picks by their entry.
    pub(in crate::consumer::in_flight) fn release_overdue_permits(
        &mut self,
        is_selected: impl Fn(DeliveryTag) -> bool,
    ) {
        let released = self.overdue_permits.extract_if(.., |permit| is_selected(permit.tag));
        for OverduePermit { handler, key, .. } in released.collect::<Vec<_>>() {
            self.handlers[handler].flow.release_permit(&key, None);
            self.wake(Wakeup::AdmissionController { handler });
        }
    }

    /// Releases an entry's permit and records its outcome. Returns `disposition`, unless the entry
    /// must wait until Redis has that outcome.
    pub(in crate::consumer::in_flight) fn finish_controlled(
        &mut self,
        tag: DeliveryTag,
        disposition: Disposition,
    ) -> Option<Disposition> {
        let in_flight = &mut self.entries[tag.index];
        let (permit, pause) = (in_flight.permit.take(), in_flight.key_pause.take());
        let Some(RouteId { handler, route }) = in_flight.route_id else { return Some(disposition) };
        let started_at = match &in_flight.state {
            EntryState::Running(run) => Some(run.started_at),
            _ => None,
        };
        let queues = &mut self.handlers[handler];
        let is_exhausted = in_flight.entry.metadata().attempts >= queues.limits.max_attempts;
        let kind = match pause {
            Some(_) => Some(OutcomeKind::Pause),
            None => classify_disposition(&disposition, queues.limits.routes[route].is_job)
                .filter(|_| queues.limits.flow.has_breaker),
        };
        let EntryPermit { key, is_probe } = match permit {
            Some(permit) => {
                queues.flow.release_permit(&permit.key, started_at.map(|time| time.elapsed()));
                permit
            }
            None => EntryPermit { key: in_flight.get_key().into(), is_probe: false },
        };
        self.wake(Wakeup::AdmissionController { handler });

        let (Some(kind), Some(started_at)) = (kind, started_at) else { return Some(disposition) };
        let is_success = kind == OutcomeKind::Success;
        let message = (!is_success || is_exhausted).then(|| self.copy_waiting(tag, true));
        let (finished, waiting) =
            if is_success { (Some(disposition), None) } else { (None, Some(disposition)) };
        if !is_success {
            self.entries[tag.index].state = EntryState::Reporting;
        }
        self.handlers[handler].flow.outcomes.push(RunOutcome {
            kind,
            key,
            message,
            is_probe,
            is_exhausted,
            started_at,
            pause: pause.unwrap_or_default(),
            disposition: waiting,
        });
        finished
    }

    /// Finishes the entries of the first `count` outcomes, which Redis has confirmed. Returns those
    /// that become dead letters.
    pub(super) fn finish_reported(
        &mut self,
        handler: usize,
        count: usize,
        resolutions: &[Resolution],
    ) -> Vec<(WaitingEntry, Disposition)> {
        let queues = &mut self.handlers[handler];
        let max_attempts = queues.limits.max_attempts;
        let outcomes: Vec<_> = queues.flow.outcomes.drain(..count).collect();
        let (mut resolutions, mut dead_letters) = (resolutions.iter(), Vec::new());
        for RunOutcome { kind, message, disposition, .. } in outcomes {
            let (Some(message), Some(disposition)) = (message, disposition) else { continue };
            let resolution = if kind == OutcomeKind::Failure { resolutions.next() } else { None };
            let attempts = message.entry.metadata().attempts;
            let disposition = match (resolution, disposition) {
                (Some(Resolution::Uncounted), Disposition::Retry { delay, .. }) => {
                    Disposition::Snooze { delay, attempts }
                }
                (Some(Resolution::Uncounted), _) => {
                    Disposition::Snooze { delay: Duration::ZERO, attempts }
                }
                (Some(&Resolution::Hold { delay_ms }), Disposition::DeadLetter { cause, .. }) => {
                    Disposition::Retry {
                        cause,
                        delay: Duration::from_millis(delay_ms),
                        attempts: max_attempts,
                    }
                }
                (_, disposition) => disposition,
            };
            let tag = message.tag;
            if matches!(disposition, Disposition::DeadLetter { .. }) {
                dead_letters.push((message, disposition.clone()));
            }
            self.record_disposition(tag, disposition);
        }
        dead_letters
    }

    /// Returns to the admission queue the entries that `is_selected` picks among those that may start.
    pub(super) fn revoke_ready(
        &mut self,
        handler: usize,
        is_selected: impl Fn(&InFlightEntry) -> bool,
    ) {
        let queues = &mut self.handlers[handler];
        let mut revoked = Vec::new();
        for queue in [&mut queues.candidates, &mut queues.ready] {
            queue.retain(|queued| {
                let is_revoked = is_selected(&self.entries[queued.tag.index]);
                revoked.extend(is_revoked.then_some(*queued));
                !is_revoked
            });
        }
        for mut queued in revoked {
            if let Some(permit) = self.entries[queued.tag.index].permit.take() {
                queues.flow.release_permit(&permit.key, None);
            }
            queued.is_checked = true;
            queues.admission.push_back(queued);
        }
        self.wake(Wakeup::AdmissionController { handler });
    }
}
