//! Takes deferred messages back from Redis when their handler has a free permit.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ackwell_store::Store;
use ackwell_store::format::Lane;
use ackwell_store::format::disposition::DeferralClass;
use ackwell_store::operations::deferral::{DeferredType, ResumeRequest, ResumeResponse};
use futures::future::select_all;

use super::flow::resume_plan::ResumePlanner;
use super::router::Target;
use super::unhandled::UNHANDLED_TIMEOUT;
use crate::consumer::execute::poison_isolation::PROCESS_LIMITER;
use crate::consumer::fetch::prefetch::{MAX_READ_COUNT, count_starts_in_horizon};
use crate::consumer::group::GroupConsumer;
use crate::consumer::in_flight::InFlightTable;
use crate::consumer::ownership::entry_leases::requeue_orphans;
use crate::runtime::{HealthWarning, NextStep, Service, SignalReceiver, get_idle_interval};
use crate::{Rate, Result};

/// How often a partition's deferred types are listed with no signal.
const LIST_INTERVAL: Duration = Duration::from_secs(4);
/// How often a handler that can take nothing is asked again with no signal.
const CAPACITY_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_CANDIDATES: usize = 64;
/// The reply shares a connection with the acknowledgements.
const MAX_REPLY_BYTES: usize = 512 << 10;

const BY_PRIORITY: [DeferralClass; 4] =
    [DeferralClass::High, DeferralClass::Unhandled, DeferralClass::Normal, DeferralClass::Low];
/// One call in this many serves another class first, so that none is starved.
const REORDER_PERIOD: usize = 8;

/// Resumes the deferred messages of one partition.
pub(crate) struct Resumer {
    consumer: Arc<GroupConsumer>,
    partition: usize,
    store: Store,
    wake: SignalReceiver,
    /// When the types are next listed.
    list_at: Instant,
    handlers: Vec<HandlerState>,
    warning: HealthWarning,
}

#[derive(Default)]
struct HandlerState {
    /// Its types that have deferred messages here.
    type_names: Vec<&'static str>,
    /// When one of their queues is next due.
    due_at: Option<Instant>,
    /// The keys that have released a permit here since its last call.
    due_keys: HashSet<Arc<str>>,
    is_waiting_for_capacity: bool,
    call_count: usize,
}

impl Resumer {
    pub fn new(
        consumer: Arc<GroupConsumer>,
        partition: usize,
        store: Store,
        warning: HealthWarning,
    ) -> Self {
        Self {
            wake: consumer.partitions[partition].signals.wake.subscribe(),
            handlers: consumer.handlers.iter().map(|_| HandlerState::default()).collect(),
            consumer,
            partition,
            store,
            list_at: Instant::now(),
            warning,
        }
    }

    async fn list_types(&mut self) -> Result<()> {
        let consumer = self.consumer.clone();
        let member = &consumer.partitions[self.partition].member;
        let types =
            self.store.list_deferred_types(member, &consumer.router.type_names.concat()).await?;
        let now = Instant::now();
        self.list_at = match types.is_empty() {
            true => now + get_idle_interval(LIST_INTERVAL, member.keys.stream()),
            false => now + LIST_INTERVAL,
        };
        for (state, own_names) in self.handlers.iter_mut().zip(&consumer.router.type_names) {
            let is_deferred = |name: &&str| types.iter().any(|deferred| deferred.name == *name);
            state.type_names = own_names.iter().copied().filter(is_deferred).collect();
            state.due_at = (!state.type_names.is_empty()).then_some(now);
        }
        let is_unhandled = |deferred: &DeferredType| {
            !matches!(consumer.router.find_target(deferred.name.as_bytes()), Target::Handler(_))
        };
        self.resume_unhandled(types.into_iter().filter(is_unhandled).collect()).await
    }

    /// Takes the types that have no handler here, once they can be ignored or dead-lettered.
    async fn resume_unhandled(&mut self, types: Vec<DeferredType>) -> Result<()> {
        let consumer = self.consumer.clone();
        let names: Vec<_> = types.iter().map(|deferred| deferred.name.clone()).collect();
        let are_handled_elsewhere = match consumer.router.has_wildcard() && !types.is_empty() {
            true => self.store.find_handled_types(consumer.get_keys(0), &names).await?,
            false => vec![true; types.len()],
        };
        let mut waiting_names = Vec::new();
        for (deferred, is_handled_elsewhere) in types.into_iter().zip(are_handled_elsewhere) {
            let can_finish = consumer.config.is_ordered
                || consumer.router.has_foreign_type()
                || !is_handled_elsewhere
                || deferred.unhandled_for >= UNHANDLED_TIMEOUT
                || consumer.router.find_target(deferred.name.as_bytes()) == Target::Ignored;
            if !can_finish {
                self.list_at =
                    self.list_at.min(Instant::now() + (UNHANDLED_TIMEOUT - deferred.unhandled_for));
                waiting_names.push(deferred.name);
            } else if self.can_resume() {
                let type_names = [deferred.name.as_str()];
                let request = ResumeRequest {
                    unhandled_for: Some(deferred.unhandled_for),
                    ..self.build_unlimited_request(&type_names)
                };
                let delay = self.resume(&request).await?.next_due.unwrap_or_default();
                self.list_at = self.list_at.min(Instant::now() + delay);
            } else {
                self.list_at = self.list_at.min(Instant::now() + CAPACITY_POLL_INTERVAL);
            }
        }
        self.warning.set((!waiting_names.is_empty()).then(|| {
            let keys = consumer.get_keys(self.partition);
            format!("In {keys}, messages of the types {waiting_names:?} are deferred: this worker has no handler for them.")
        }));
        Ok(())
    }

    /// An ordered group moves what unordered workers left, once those are gone.
    fn can_resume(&self) -> bool {
        let consumer = &self.consumer;
        let has_only_ordered_consumers = || {
            consumer
                .membership
                .borrow()
                .as_ref()
                .is_some_and(|members| !members.has_unordered_consumer)
        };
        consumer.read_table(InFlightTable::can_resume)
            && (!consumer.config.is_ordered || has_only_ordered_consumers())
    }

    fn build_unlimited_request<'a>(&self, type_names: &'a [&'a str]) -> ResumeRequest<'a> {
        ResumeRequest {
            type_names,
            classes: &BY_PRIORITY,
            steps: &[],
            max_count: MAX_READ_COUNT,
            max_candidates: MAX_READ_COUNT,
            max_bytes: self
                .consumer
                .reply_limit
                .lock()
                .get_max_bytes(Instant::now())
                .min(MAX_REPLY_BYTES),
            key_interval_ms: 0.0,
            max_count_per_key: MAX_READ_COUNT,
            unhandled_for: None,
        }
    }

    async fn resume_for_handler(&mut self, handler: usize) -> Result<()> {
        let consumer = self.consumer.clone();
        let can_resume = self.can_resume();
        let (max_count, has_waiting_candidates, is_controlled) = consumer.update_table(|table| {
            let max_count =
                if can_resume { table.reserve_for_resume(handler, Instant::now()) } else { 0 };
            (max_count, table.has_waiting_candidates(handler), table.is_flow_active(handler))
        });
        let state = &mut self.handlers[handler];
        state.is_waiting_for_capacity = max_count == 0;
        if max_count == 0 {
            return Ok(());
        }
        state.call_count += 1;
        state.type_names.rotate_left(1);
        let mut classes = BY_PRIORITY;
        if state.call_count.is_multiple_of(REORDER_PERIOD) {
            classes.swap(0, 1 + state.call_count / REORDER_PERIOD % (BY_PRIORITY.len() - 1));
        }

        let type_names = state.type_names.clone();
        let due_keys: Vec<_> = state.due_keys.drain().collect();
        let mut request = self.build_unlimited_request(&type_names);
        if !consumer.config.is_ordered {
            let key_rate = consumer.config.handlers[handler].settings.limits.rate_per_key;
            let key_interval_ms = key_rate.filter(|_| !is_controlled).map(Rate::interval_ms);
            let can_start_candidates = !has_waiting_candidates && PROCESS_LIMITER.has_free_permit();
            request.classes = &classes;
            request.max_count = max_count;
            request.max_candidates = if can_start_candidates { MAX_CANDIDATES } else { 0 };
            request.key_interval_ms = key_interval_ms.unwrap_or(0.0);
            request.max_count_per_key =
                key_interval_ms.map_or(MAX_READ_COUNT, count_starts_in_horizon);
        }
        let result = if is_controlled && !consumer.config.is_ordered {
            self.resume_controlled(handler, &due_keys, request).await
        } else {
            self.resume(&request).await
        };
        let has_more =
            result.as_ref().is_ok_and(|response| response.next_due == Some(Duration::ZERO));
        consumer.update_table(|table| table.finish_resume(handler, max_count, has_more));

        let response = result?;
        let candidate_delay = response.has_candidates.then_some(CAPACITY_POLL_INTERVAL);
        let delay = response.next_due.into_iter().chain(candidate_delay).min();
        self.handlers[handler].due_at = delay.map(|delay| Instant::now() + delay);
        Ok(())
    }

    /// Serves the queues whose keys can start, instead of whole classes.
    async fn resume_controlled(
        &self,
        handler: usize,
        due_keys: &[Arc<str>],
        request: ResumeRequest<'_>,
    ) -> Result<ResumeResponse> {
        let planner = ResumePlanner {
            consumer: &self.consumer,
            store: &self.store,
            handler,
            partition: self.partition,
            type_names: request.type_names,
            classes: request.classes,
            due_keys,
            max_count: request.max_count,
        };
        let steps = planner.plan_steps().await?;
        self.resume(&ResumeRequest { classes: &[], steps: &steps, ..request }).await
    }

    fn collect_due_keys(&mut self) {
        let now = Instant::now();
        for (handler, state) in self.handlers.iter_mut().enumerate() {
            let keys =
                self.consumer.update_table(|table| table.take_due_keys(handler, self.partition));
            // With no deferred type, a new queue will signal.
            if !keys.is_empty() && !state.type_names.is_empty() {
                state.due_keys.extend(keys);
                state.due_at = Some(now);
            }
        }
    }

    /// Returns the response without its entries, which it dispatches.
    async fn resume(&self, request: &ResumeRequest<'_>) -> Result<ResumeResponse> {
        let consumer = &self.consumer;
        let partition = &consumer.partitions[self.partition];
        let mut response =
            self.store.resume_entries(&partition.member, request).await.inspect_err(|error| {
                partition.has_resumed_orphans.store(true, Ordering::Relaxed);
                if error.code().is_none() {
                    consumer.reply_limit.lock().record_failure(request.max_bytes, Instant::now());
                }
            })?;
        consumer.dispatch(
            self.partition,
            consumer.route_entries(Lane::Resumed, std::mem::take(&mut response.entries)),
        );
        Ok(response)
    }
}

impl Service for Resumer {
    const NAME: &'static str = "resuming deferred messages";

    async fn run_step(&mut self) -> Result<NextStep> {
        let has_orphans = &self.consumer.partitions[self.partition].has_resumed_orphans;
        if has_orphans.load(Ordering::Relaxed) && !self.consumer.config.is_ordered {
            requeue_orphans(&self.consumer, self.partition, &[Lane::Resumed], &self.store).await?;
            has_orphans.store(false, Ordering::Relaxed);
        }
        if self.consumer.is_closed() {
            return Ok(NextStep::Done);
        }
        if self.wake.take_signal() || Instant::now() >= self.list_at {
            self.list_at = Instant::now();
            self.list_types().await?;
        }
        self.collect_due_keys();
        for handler in 0..self.handlers.len() {
            self.handlers[handler].is_waiting_for_capacity = false;
            if self.handlers[handler].due_at.is_some_and(|due_at| due_at <= Instant::now()) {
                self.resume_for_handler(handler).await?;
            }
        }

        let now = Instant::now();
        let due_times =
            self.handlers.iter().filter_map(|state| match state.is_waiting_for_capacity {
                true => Some(now + CAPACITY_POLL_INTERVAL),
                false => state.due_at,
            });
        let next_step_at = due_times.fold(self.list_at, Instant::min);
        Ok(NextStep::on_signal_or_after(next_step_at.saturating_duration_since(now)))
    }

    async fn wait_for_signal(&mut self) {
        let signals = self.handlers.iter().zip(&self.consumer.handlers);
        let waiting = signals.filter(|(state, _)| state.is_waiting_for_capacity);
        let capacity: Vec<_> =
            waiting.map(|(_, signals)| Box::pin(signals.resumer.notified())).collect();
        let is_waiting = !capacity.is_empty();
        tokio::select! {
            _ = async { select_all(capacity).await }, if is_waiting => {}
            () = self.consumer.partitions[self.partition].due_keys.notified() => {}
            () = self.wake.wait() => self.list_at = Instant::now(),
        }
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
