//! Acquiring, keeping and handing over the lease on a partition.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ackwell_store::Store;
use ackwell_store::format::get_partition;
use ackwell_store::operations::consumer::Membership;
use ackwell_store::operations::ownership::{
    CheckpointUpdate, OwnerHeartbeat, PartitionLeaseRequest, PartitionLeaseResponse,
    PartitionRenewal,
};
use tokio::sync::watch;

use super::epoch::OrderedPartition;
use super::renewal_batcher::RenewalBatcher;
use crate::Result;
use crate::consumer::ownership::get_max_backoff;
use crate::consumer::ownership::heartbeat::{MAX_ORDERED_INTERVAL, MIN_INTERVAL};
use crate::runtime::{NextStep, Service, SignalReceiver};

/// The least time that a handover waits for running messages, while it starts no other.
const MIN_DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a handover that timed out waits before it is tried again.
const HANDOVER_RETRY_DELAY: Duration = Duration::from_secs(1);
/// A stream with more partitions than this renews each only as often as its lease needs.
const MAX_FREQUENTLY_RENEWED_PARTITIONS: usize = 16;

pub(super) struct PartitionLease {
    partition: Arc<OrderedPartition>,
    store: Store,
    /// Shared with the other partitions of its slot, if there are any.
    batcher: Option<Arc<RenewalBatcher>>,
    membership: watch::Receiver<Option<Membership>>,
    wake: SignalReceiver,
    epoch_count: u64,
    is_owner: bool,
    is_assigned: bool,
    is_paused: bool,
    handover: Handover,
    observed_owner: Option<ObservedOwner>,
    answered_at: Instant,
    stored_checkpoint: Option<CheckpointUpdate>,
}

/// An owner's progress in giving the partition to the worker that it is assigned to.
#[derive(Clone, Copy)]
enum Handover {
    None,
    /// It starts nothing, and waits for its running messages.
    Draining {
        since: Instant,
    },
    Postponed {
        until: Instant,
    },
}

/// Another worker's heartbeat. Redis's clock can step, so its expiry is timed here.
struct ObservedOwner {
    heartbeat: String,
    expires_at: Instant,
}

impl PartitionLease {
    pub fn new(
        partition: Arc<OrderedPartition>,
        store: Store,
        batcher: Option<Arc<RenewalBatcher>>,
    ) -> Self {
        let consumer = &partition.consumer;
        Self {
            membership: consumer.membership.subscribe(),
            wake: consumer.partitions[partition.index].signals.wake.subscribe(),
            partition,
            store,
            batcher,
            epoch_count: 0,
            is_owner: false,
            is_assigned: false,
            is_paused: false,
            handover: Handover::None,
            observed_owner: None,
            answered_at: Instant::now(),
            stored_checkpoint: None,
        }
    }

    /// Every worker computes the same assignment from the same list, so partitions spread evenly.
    fn is_assigned_here(&self, membership: &Membership) -> bool {
        let member = &self.partition.consumer.partitions[self.partition.index].member;
        let stream = member.keys.stream();
        // Streams with one partition must not all go to the same worker.
        let position = get_partition(stream.get_unpartitioned().name(), 1 << 20) + stream.index();
        let consumers = &membership.ordered_consumers;
        (position as usize)
            .checked_rem(consumers.len())
            .is_some_and(|index| consumers[index] == member.consumer)
    }

    /// Returns whether to keep a partition that is assigned to another worker. A handover stops every
    /// key until the running messages end, so it waits for a time when none of them is a long one.
    fn postpones_handover(&mut self, now: Instant) -> bool {
        let index = self.partition.index;
        let (oldest_start, typical_duration) = self.partition.consumer.read_table(|table| {
            let running = table.iter_running().filter(|(_, held, _)| held.partition == index);
            (running.map(|(.., run)| run.started_at).min(), table.get_typical_duration())
        });
        let drain_timeout = MIN_DRAIN_TIMEOUT.max(2 * typical_duration);
        let has_long_run = oldest_start.is_some_and(|started_at| now > started_at + drain_timeout);
        self.handover = match self.handover {
            Handover::Draining { since }
                if now > since + drain_timeout && oldest_start.is_some() =>
            {
                Handover::Postponed { until: now + HANDOVER_RETRY_DELAY }
            }
            Handover::Draining { since } => Handover::Draining { since },
            Handover::Postponed { until } if now < until => Handover::Postponed { until },
            _ if has_long_run => Handover::Postponed { until: now },
            _ => Handover::Draining { since: now },
        };
        matches!(self.handover, Handover::Postponed { .. })
    }

    fn update_assignment(&mut self, membership: &Membership, is_stopping: bool, now: Instant) {
        let may_own = !is_stopping && !membership.has_unordered_consumer;
        self.is_assigned = may_own && self.is_assigned_here(membership);
        if may_own && self.is_owner && !self.is_assigned {
            self.is_assigned = self.postpones_handover(now);
        } else {
            self.handover = Handover::None;
        }
        if !self.is_assigned {
            self.partition.end_epoch();
        }
    }

    fn observe_owner(&mut self, owner: Option<OwnerHeartbeat>) {
        let now = Instant::now();
        let own_lease = self.partition.consumer.lease;
        let was_away = now > std::mem::replace(&mut self.answered_at, now) + own_lease / 2;
        let previous = self.observed_owner.take();
        self.observed_owner = owner.map(|OwnerHeartbeat { value, lease }| {
            let lease = lease.unwrap_or(own_lease);
            let expires_at = match previous.filter(|previous| previous.heartbeat == value) {
                // The owner may have been in the same outage, so it gets time to renew.
                Some(previous) if was_away => previous.expires_at.max(now + lease / 2),
                Some(previous) => previous.expires_at,
                None => now + lease,
            };
            ObservedOwner { heartbeat: value, expires_at }
        });
    }

    /// Returns whether `request` only keeps a partition, or only watches one.
    fn is_renewal(&self, request: &PartitionLeaseRequest<'_>) -> bool {
        let is_keeping = self.is_owner && request.token.is_some();
        let is_watching = !self.is_owner && (!request.is_assigned || self.is_paused);
        (is_keeping || is_watching) && !request.is_stopping && request.checkpoint.is_none()
    }

    async fn send_request(
        &self,
        request: &PartitionLeaseRequest<'_>,
    ) -> Result<PartitionLeaseResponse> {
        let member = &self.partition.consumer.partitions[self.partition.index].member;
        if let Some(batcher) = self.batcher.as_ref().filter(|_| self.is_renewal(request)) {
            let renewal = PartitionRenewal {
                member: member.clone(),
                is_assigned: request.is_assigned,
                token: request.token.map(str::to_owned),
            };
            if let Some(response) = batcher.renew(&self.store, renewal).await {
                return Ok(response);
            }
        }
        self.store.lease_partition(member, request).await
    }

    fn apply_response(
        &mut self,
        response: PartitionLeaseResponse,
        new_token: String,
        sent_at: Instant,
        was_idle: bool,
    ) {
        let partition = self.partition.clone();
        let consumer = &partition.consumer;
        self.observe_owner(response.other_owner);
        self.is_paused = response.is_paused;
        if !response.is_joined {
            let shard = consumer.get_shard(partition.index);
            shard.must_rejoin.store(true, Ordering::Relaxed);
            shard.changed.notify_one();
        }
        if response.is_owner {
            consumer.update_table(|table| {
                table.set_start_deadline(partition.index, sent_at + consumer.lease)
            });
        }
        match response.new_epoch {
            Some(new_epoch) => partition.begin_epoch(new_token.into(), new_epoch),
            None if !response.has_epoch || response.is_paused => partition.end_epoch(),
            None => {}
        }
        if std::mem::replace(&mut self.is_owner, response.is_owner) == response.is_owner {
            return;
        }
        let (stream, group) = (partition.get_keys().stream().name(), partition.get_keys().group());
        if self.is_owner {
            tracing::info!(stream, group, "acquired the partition");
        } else if was_idle {
            tracing::info!(stream, group, "released the partition");
        } else {
            tracing::warn!(stream, group, "lost the lease of the partition");
            consumer.update_table(|table| {
                table.cancel_running(|held| held.partition == partition.index)
            });
        }
    }

    fn get_next_delay(&self, has_checkpoint: bool) -> Duration {
        let consumer = &self.partition.consumer;
        let mut delay = consumer.lease / 4;
        if consumer.partitions.len() <= MAX_FREQUENTLY_RENEWED_PARTITIONS || has_checkpoint {
            delay = delay.min(MAX_ORDERED_INTERVAL);
        }
        if !matches!(self.handover, Handover::None) {
            delay = delay.min(MIN_DRAIN_TIMEOUT / 2);
        }
        if let Some(batcher) = &self.batcher {
            delay = batcher.align_delay(delay);
        }
        match &self.observed_owner {
            Some(owner) if self.is_assigned => delay
                .min(owner.expires_at.saturating_duration_since(Instant::now()).max(MIN_INTERVAL)),
            _ => delay,
        }
    }
}

impl Service for PartitionLease {
    const NAME: &'static str = "leasing the partition";

    async fn run_step(&mut self) -> Result<NextStep> {
        let Some(membership) = self.membership.borrow_and_update().clone() else {
            return Ok(NextStep::IDLE);
        };
        let partition = self.partition.clone();
        let consumer = &partition.consumer;
        let member = &consumer.partitions[partition.index].member;
        let sent_at = Instant::now();
        let is_stopping = consumer.is_closed() || consumer.is_runtime_stalled();
        self.update_assignment(&membership, is_stopping, sent_at);

        self.epoch_count += 1;
        let new_token = format!("{}/{}", member.consumer, self.epoch_count);
        let status = partition.get_status();
        let was_away = sent_at > self.answered_at + consumer.lease / 2;
        let expired_owner =
            self.observed_owner.as_ref().filter(|owner| sent_at >= owner.expires_at && !was_away);
        let request = PartitionLeaseRequest {
            is_stopping,
            is_assigned: self.is_assigned,
            token: status.token.as_deref(),
            new_token: &new_token,
            is_idle: consumer.read_table(|table| table.count_partition_entries(partition.index))
                == 0,
            expired_heartbeat: expired_owner.map(|owner| owner.heartbeat.as_str()),
            has_recovered: status.has_recovered,
            checkpoint: status
                .checkpoint
                .as_ref()
                .filter(|_| status.checkpoint != self.stored_checkpoint),
        };
        let was_idle = request.is_idle;
        let response = self.send_request(&request).await?;
        self.apply_response(response, new_token, sent_at, was_idle);
        let has_checkpoint =
            status.checkpoint.as_ref().is_some_and(|update| update.checkpoint.is_some());
        self.stored_checkpoint = status.checkpoint;
        Ok(NextStep::on_signal_or_after(self.get_next_delay(has_checkpoint)))
    }

    async fn wait_for_signal(&mut self) {
        let is_waiting_for_release = self.is_assigned && !self.is_owner;
        let released = async {
            tokio::time::sleep(MIN_INTERVAL).await;
            self.wake.wait().await;
        };
        tokio::select! {
            _ = self.membership.changed() => {}
            () = self.partition.heartbeat_requested.notified() => {}
            () = released, if is_waiting_for_release => {}
        }
    }

    fn max_backoff(&self) -> Duration {
        get_max_backoff(self.partition.consumer.lease)
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}

/// Releases a partition together with its last checkpoint, if it has one. Shutdown may abort the
/// `PartitionLease` before that has sent it.
pub(super) async fn store_final_checkpoint(partition: &OrderedPartition, store: &Store) {
    let Some(checkpoint) = partition.get_status().checkpoint else { return };
    let request = PartitionLeaseRequest {
        is_stopping: true,
        is_assigned: false,
        token: None,
        new_token: "",
        is_idle: true,
        expired_heartbeat: None,
        has_recovered: false,
        checkpoint: Some(&checkpoint),
    };
    let member = &partition.consumer.partitions[partition.index].member;
    // Without it, the next owner reads the pending entries instead.
    let _ = store.lease_partition(member, &request).await;
}
