//! Asks Redis whether messages may start, for a handler with `once`, a rate or flow control.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ackwell_store::Store;
use ackwell_store::format::Lane;
use ackwell_store::format::constants::EXPIRY_MARGIN_MS;
use ackwell_store::format::consumer::format_once_name;
use ackwell_store::format::disposition::Disposition;
use ackwell_store::operations::admission::{AdmissionCheck, AdmissionResult, RateIntervals};
use futures::future::join_all;

use super::flow::permits::PermitClient;
use crate::consumer::ack::disposition::{log_disposition, resolve_expired};
use crate::consumer::group::GroupConsumer;
use crate::consumer::in_flight::{AdmissionDecision, WaitingEntry};
use crate::consumer::registration::HandlerRegistration;
use crate::handler::{Call, DeliveryTag};
use crate::runtime::{HealthWarning, NextStep, Service};
use crate::{Rate, Reason, Result};

const BATCH_SIZE: usize = 512;
/// Workers race for each permit. Without jitter, the same one could win them all.
const MAX_JITTER_MS: u64 = 8;
/// A message whose key is next within this time waits in memory, if it is first in line.
const MAX_HOLD: Duration = Duration::from_millis(200);
/// How long a message waits while another copy of it runs.
const COPY_DELAY: Duration = Duration::from_millis(250);
/// A permit that another stream's message frees wakes nobody here.
const PERMIT_POLL_INTERVAL: Duration = Duration::from_millis(50);

type Decisions = Vec<(DeliveryTag, AdmissionDecision)>;

pub(crate) struct AdmissionController {
    consumer: Arc<GroupConsumer>,
    handler: usize,
    registration: Arc<HandlerRegistration>,
    rate_intervals: Option<RateIntervals>,
    permits: PermitClient,
    store: Store,
    /// The handler's rate allows no start before this.
    next_start: Instant,
}

impl AdmissionController {
    pub fn new(
        consumer: Arc<GroupConsumer>,
        handler: usize,
        store: Store,
        warning: HealthWarning,
    ) -> Self {
        let registration = consumer.config.handlers[handler].clone();
        let settings = &registration.settings;
        let rate_intervals = settings.has_rate().then(|| RateIntervals {
            interval_ms: settings.limits.rate.map_or(0.0, Rate::interval_ms),
            key_interval_ms: settings.limits.rate_per_key.map_or(0.0, Rate::interval_ms),
        });
        Self {
            permits: PermitClient::new(consumer.clone(), handler, warning),
            consumer,
            handler,
            registration,
            rate_intervals,
            store,
            next_start: Instant::now(),
        }
    }

    /// Returns what to ask the entry's own partition, if anything.
    fn build_check(&self, waiting: &WaitingEntry, is_controlled: bool) -> Option<AdmissionCheck> {
        let settings = &self.registration.settings;
        let WaitingEntry { partition, entry_ref, entry, .. } = waiting;
        let is_resumed = entry_ref.lane == Lane::Resumed;
        let once_name = settings.once.map(|_| {
            let id = self.consumer.get_message_id(*partition, *entry_ref, entry);
            format_once_name(
                self.registration.routes[waiting.route].name,
                &entry.get_deduplication_id(id),
            )
        });
        let must_not_overtake = settings.limits.rate_per_key.is_some()
            && !is_controlled
            && !self.consumer.config.is_ordered
            && !is_resumed;
        let queue = must_not_overtake.then(|| {
            self.consumer.read_table(|table| table.get_deferral_queue(self.handler, waiting))
        });
        let is_rerun = entry.metadata().is_rerun && (is_resumed || entry_ref.lane == Lane::Retry);
        (once_name.is_some() || queue.is_some()).then_some(AdmissionCheck {
            entry_ref: *entry_ref,
            once_name,
            is_rerun,
            queue,
        })
    }

    /// Decides on those of `entries` that `once`, their key's queue or their expiry stops. Returns the
    /// rest, and the error of any partition that did not answer.
    async fn check_entries(
        &self,
        entries: Vec<WaitingEntry>,
        is_controlled: bool,
        decisions: &mut Decisions,
    ) -> (Vec<WaitingEntry>, Result<()>) {
        let mut checks = BTreeMap::<usize, (Vec<usize>, Vec<AdmissionCheck>)>::new();
        for (index, waiting) in
            entries.iter().enumerate().filter(|(_, waiting)| !waiting.is_checked)
        {
            if let Some(check) = self.build_check(waiting, is_controlled) {
                let (indexes, partition_checks) = checks.entry(waiting.partition).or_default();
                indexes.push(index);
                partition_checks.push(check);
            }
        }
        let calls: Vec<_> = checks
            .iter()
            .map(|(partition, (_, checks))| {
                self.store.check_admission(&self.consumer.partitions[*partition].member, checks)
            })
            .collect();
        let mut results = vec![Some(AdmissionResult::Start); entries.len()];
        let mut outcome = Ok(());
        for (response, (indexes, _)) in join_all(calls).await.into_iter().zip(checks.values()) {
            let partition_results = response.unwrap_or_else(|error| {
                outcome = Err(error);
                Vec::new()
            });
            for (position, index) in indexes.iter().enumerate() {
                results[*index] = partition_results.get(position).copied();
            }
        }

        let mut remaining = Vec::new();
        for (waiting, result) in entries.into_iter().zip(results) {
            let Some(result) = result else { continue };
            match self.resolve_check(&waiting, result) {
                Some(decision) => decisions.push((waiting.tag, decision)),
                None => remaining.push(waiting),
            }
        }
        (remaining, outcome)
    }

    fn resolve_check(
        &self,
        waiting: &WaitingEntry,
        result: AdmissionResult,
    ) -> Option<AdmissionDecision> {
        let metadata = waiting.entry.metadata();
        // Only its record says whether a job's expiry still applies.
        let is_job = matches!(self.registration.routes[waiting.route].call, Call::Job { .. });
        let has_expired = !is_job
            && metadata
                .expires_ms
                .is_some_and(|expires_ms| expires_ms <= self.consumer.client.clock().now_ms());
        let disposition = match result {
            AdmissionResult::Done => Disposition::Ack,
            AdmissionResult::Locked => {
                Disposition::Snooze { delay: COPY_DELAY, attempts: metadata.attempts }
            }
            _ if has_expired => resolve_expired(metadata.attempts),
            AdmissionResult::Queued => return Some(AdmissionDecision::Defer(Duration::ZERO)),
            AdmissionResult::Start => return None,
        };
        let keys = self.consumer.get_keys(waiting.partition);
        let id = self.consumer.get_message_id(waiting.partition, waiting.entry_ref, &waiting.entry);
        match &disposition {
            Disposition::DeadLetter { reason: Reason::Expired, .. } => {
                log_disposition(keys, &id, &disposition, None);
            }
            Disposition::Ack => tracing::debug!(id, group = keys.group(), "skipped: done before"),
            _ => tracing::debug!(id, group = keys.group(), "snoozed: another copy is running"),
        }
        Some(AdmissionDecision::Finish(disposition))
    }

    /// In a backlog that expires, the oldest message is always about to. If it took each permit,
    /// none would start.
    fn move_expiring_last(&self, entries: &mut [WaitingEntry]) {
        if self.rate_intervals.is_some() {
            let cutoff_ms = self.consumer.client.clock().now_ms() + EXPIRY_MARGIN_MS;
            entries.sort_by_key(|waiting| {
                waiting
                    .entry
                    .metadata()
                    .expires_ms
                    .is_some_and(|expires_ms| expires_ms <= cutoff_ms)
            });
        }
    }

    /// Decides on `entries` by the rates.
    async fn acquire_permits(
        &mut self,
        entries: &[WaitingEntry],
        decisions: &mut Decisions,
    ) -> Result<()> {
        let Some(intervals) = &self.rate_intervals else {
            decisions.extend(entries.iter().map(|waiting| (waiting.tag, AdmissionDecision::Start)));
            return Ok(());
        };
        let mut key_delays = Vec::new();
        let max_grants = self.count_startable();
        if !entries.is_empty() && max_grants > 0 && Instant::now() >= self.next_start {
            let keys: Vec<_> = entries
                .iter()
                .map(|waiting| waiting.entry.metadata().key.as_deref().unwrap_or_default())
                .collect();
            let scope = &self.consumer.flow_scopes[self.handler];
            let permits =
                self.store.acquire_rate_permits(scope, intervals, &keys, max_grants).await?;
            if !permits.next_delay.is_zero() {
                self.next_start = Instant::now()
                    + permits.next_delay
                    + Duration::from_millis(fastrand::u64(..MAX_JITTER_MS));
            }
            key_delays = permits.key_delays;
        }
        for (index, waiting) in entries.iter().enumerate() {
            let is_first_in_line =
                self.consumer.config.is_ordered || waiting.entry_ref.lane == Lane::Resumed;
            let decision = match key_delays.get(index).copied() {
                None => AdmissionDecision::Hold(None),
                Some(Duration::ZERO) => AdmissionDecision::Start,
                Some(delay) if is_first_in_line && delay <= MAX_HOLD => {
                    AdmissionDecision::Hold(Some(delay))
                }
                Some(delay) => AdmissionDecision::Defer(delay),
            };
            decisions.push((waiting.tag, decision));
        }
        Ok(())
    }

    /// Permits that were granted to messages waiting for an executor would be used in a burst.
    fn count_startable(&self) -> usize {
        let ready_count = self.consumer.read_table(|table| table.count_ready(self.handler));
        self.registration.count_free_capacity().saturating_sub(ready_count)
    }

    /// Applies `once` and expiry to entries that then ask for a permit.
    async fn check_controlled_entries(&self, entries: Vec<WaitingEntry>) -> Result<()> {
        let mut decisions = Vec::with_capacity(entries.len());
        let (remaining, result) = self.check_entries(entries, true, &mut decisions).await;
        decisions
            .extend(remaining.iter().map(|waiting| (waiting.tag, AdmissionDecision::Hold(None))));
        let now = Instant::now();
        self.consumer.update_table(|table| {
            for (tag, decision) in decisions {
                table.apply_admission(self.handler, tag, decision, now);
            }
        });
        result
    }

    /// Admits the entries of a handler that is not under flow control.
    async fn admit_entries(&mut self) -> Result<NextStep> {
        let now = Instant::now();
        // The entries stay in their queue meanwhile, where a shutdown finds them.
        let (entries, next_due) = self.consumer.update_table(|table| {
            let (entries, next_due) = table.list_admission_entries(self.handler, BATCH_SIZE, now);
            table.set_admitting(self.handler, !entries.is_empty());
            (entries, next_due)
        });
        if entries.is_empty() {
            return Ok(
                next_due.map_or(NextStep::IDLE, |due| NextStep::on_signal_or_after(due - now))
            );
        }
        let mut decisions = Vec::with_capacity(entries.len());
        let (mut remaining, checked) = self.check_entries(entries, false, &mut decisions).await;
        self.move_expiring_last(&mut remaining);
        let acquired = self.acquire_permits(&remaining, &mut decisions).await;

        let is_blocked =
            decisions.iter().any(|(_, decision)| matches!(decision, AdmissionDecision::Hold(None)));
        let now = Instant::now();
        self.consumer.update_table(|table| {
            table.set_admitting(self.handler, false);
            for (tag, decision) in decisions {
                table.apply_admission(self.handler, tag, decision, now);
            }
        });
        checked.and(acquired)?;
        Ok(match is_blocked {
            true if self.next_start > now => NextStep::on_signal_or_after(self.next_start - now),
            true if self.count_startable() == 0 => {
                NextStep::on_signal_or_after(PERMIT_POLL_INTERVAL)
            }
            _ => NextStep::Now,
        })
    }
}

impl Service for AdmissionController {
    const NAME: &'static str = "admitting messages";

    async fn run_step(&mut self) -> Result<NextStep> {
        let handler = self.handler;
        let unchecked = self.consumer.read_table(|table| {
            table.is_flow_active(handler).then(|| table.list_unchecked_entries(handler))
        });
        let Some(unchecked) = unchecked else {
            // Permits from before flow control ended are still released.
            let permit_step = self.permits.run_step().await?;
            return Ok(get_earlier_step(self.admit_entries().await?, permit_step));
        };
        if unchecked.is_empty() {
            return self.permits.run_step().await;
        }
        // A partition that does not answer must not stop the renewal of the permits.
        let checked = self.check_controlled_entries(unchecked).await;
        self.permits.run_step().await?;
        checked.map(|()| NextStep::Now)
    }

    async fn wait_for_signal(&mut self) {
        self.consumer.handlers[self.handler].admission.notified().await;
    }

    fn max_backoff(&self) -> Duration {
        (self.consumer.lease / 8).min(Duration::from_millis(500))
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}

fn get_earlier_step(first: NextStep, second: NextStep) -> NextStep {
    match (first, second) {
        (
            NextStep::OnSignal { max_delay: first, .. },
            NextStep::OnSignal { max_delay: second, .. },
        ) => NextStep::on_signal_or_after(first.min(second)),
        _ => NextStep::Now,
    }
}
