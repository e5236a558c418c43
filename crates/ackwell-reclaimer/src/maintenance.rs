//! Starts what a stream needs beside its handlers.

use std::sync::Arc;
use std::time::Duration;

use ackwell_core::internal::{
    BackgroundRuntime, ConsumedStream, HealthRegistry, JobRelay, NextStep, OutboxRelay,
    PartitionSignals, get_idle_interval, spawn_wake_listeners,
};
use ackwell_store::Store;
use ackwell_store::format::Scope;
use tokio::task::JoinHandle;

use crate::backlog_counter::BacklogCounter;
use crate::promoter::Promoter;
use crate::recovery::Recovery;
use crate::sampler::Sampler;
use crate::trimmer::Trimmer;

/// How often partitions are maintained.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PollMode {
    /// Every partition at the usual interval.
    Always,
    /// An idle partition rarely. A worker's own reads tell it which are not.
    OnActivity,
}

/// What each service of one partition works with.
#[derive(Clone)]
pub(crate) struct PartitionContext {
    pub store: Store,
    pub scope: Scope,
    pub signals: PartitionSignals,
    /// The signals of all of the stream's partitions.
    all_signals: Arc<[PartitionSignals]>,
    poll_mode: PollMode,
}

impl PartitionContext {
    /// Returns how long a service whose usual interval is `interval` may go with no signal.
    pub fn get_idle_interval(&self, interval: Duration) -> Duration {
        match self.poll_mode {
            PollMode::Always => interval,
            PollMode::OnActivity => get_idle_interval(interval, self.scope.stream()),
        }
    }

    /// Runs again after `interval` if the partition is active, and else much later.
    pub fn schedule_on_activity(&self, interval: Duration) -> NextStep {
        NextStep::OnSignal { min_delay: interval, max_delay: self.get_idle_interval(interval) }
    }

    /// Returns the other partitions' signals if this is the first, which is never left idle.
    pub fn list_dependent_signals(&self) -> &[PartitionSignals] {
        match self.scope.stream().index() {
            0 => &self.all_signals[1..],
            _ => &[],
        }
    }
}

/// Starts recovery, timers, follow-ups and trimming for `streams`. Returns their tasks.
pub fn spawn_maintenance(
    streams: &[ConsumedStream],
    poll_mode: PollMode,
    namespace: Option<&str>,
    background: &BackgroundRuntime,
    health_registry: &HealthRegistry,
) -> Vec<JoinHandle<()>> {
    let store = background.store();
    let (mut recoveries, mut samplers, mut relays) = (Vec::new(), Vec::new(), Vec::new());
    let (mut trimmers, mut promoters, mut counters) = (Vec::new(), Vec::new(), Vec::new());
    let mut job_relays = Vec::new();
    for stream in streams {
        let all_signals: Arc<[_]> =
            stream.partitions.iter().map(|(_, signals)| signals.clone()).collect();
        for (scope, signals) in &stream.partitions {
            let context = PartitionContext {
                store: store.clone(),
                scope: scope.clone(),
                signals: signals.clone(),
                all_signals: all_signals.clone(),
                poll_mode,
            };
            if let Scope::Group(keys) = scope {
                let recovery =
                    Recovery::new(context.clone(), keys.clone(), health_registry.add_warning());
                recoveries.push((recovery, scope.to_string()));
                let counter = BacklogCounter::new(context.clone(), keys.clone());
                counters.push((counter, scope.to_string()));
                samplers.push((Sampler::new(context.clone(), keys.clone()), scope.to_string()));
                let relay = OutboxRelay::new(
                    store.clone(),
                    namespace,
                    keys.clone(),
                    signals.clone(),
                    &stream.labels,
                );
                relays.push((relay, scope.to_string()));
            }
            let job_relay = JobRelay::new(
                store.clone(),
                namespace,
                scope.stream().clone(),
                &signals.job_commands,
            );
            job_relays.push((job_relay, scope.to_string()));
            trimmers.push((Trimmer::new(context.clone()), scope.to_string()));
            promoters
                .push((Promoter::new(context, health_registry.add_warning()), scope.to_string()));
        }
    }
    let partitions = streams.iter().flat_map(|stream| &stream.partitions);
    vec![
        background.supervise_all(recoveries, health_registry),
        background.supervise_all(samplers, health_registry),
        background.supervise_all(counters, health_registry),
        background.supervise_all(relays, health_registry),
        background.supervise_all(job_relays, health_registry),
        background.supervise_all(trimmers, health_registry),
        background.supervise_all(promoters, health_registry),
        spawn_wake_listeners(
            partitions.map(|(scope, signals)| (scope.stream(), &signals.wake)),
            background,
            health_registry,
        ),
    ]
}
