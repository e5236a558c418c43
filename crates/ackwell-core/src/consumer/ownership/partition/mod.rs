//! Ownership in an ordered group: one worker at a time leases each partition.
//!
//! Unfinished entries never move. They stay pending where they are, and `KeyQueues` knows each key's
//! next, which starts once Redis has confirmed the disposition before it. What does not fit in
//! memory, or waits on a backoff, is evicted, and the `PendingFetcher` reads it again.

mod epoch;
mod key_queues;
mod lease;
mod pending_fetcher;
mod renewal_batcher;

use std::sync::Arc;

use ackwell_store::Store;
use ackwell_store::format::{Entry, EntryId, Lane};
use futures::future::{BoxFuture, FutureExt, join_all};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use self::epoch::OrderedPartition;
use self::lease::{PartitionLease, store_final_checkpoint};
use self::pending_fetcher::PendingFetcher;
use self::renewal_batcher::RenewalBatcher;
use super::{FencingToken, Ownership, ReadGrant};
use crate::Result;
use crate::consumer::group::GroupConsumer;
use crate::consumer::in_flight::{FetchCapacity, Settlement};
use crate::runtime::{BackgroundRuntime, HealthRegistry};

/// The most partitions that read pending entries at once, which bounds the memory of those replies.
const MAX_PENDING_READS: usize = 4;

pub(super) struct PartitionLeases {
    partitions: Vec<Arc<OrderedPartition>>,
}

impl PartitionLeases {
    pub fn new(consumer: Arc<GroupConsumer>) -> Self {
        let indexes = 0..consumer.partitions.len();
        Self {
            partitions: indexes
                .map(|index| Arc::new(OrderedPartition::new(consumer.clone(), index)))
                .collect(),
        }
    }
}

impl Ownership for PartitionLeases {
    fn grant_read(
        &self,
        partition: usize,
        capacity: FetchCapacity,
        requested_count: usize,
    ) -> Option<ReadGrant> {
        self.partitions[partition].grant_read(capacity, requested_count)
    }

    /// Each partition reads under its own token.
    fn allows_shared_reads(&self) -> bool {
        false
    }

    fn get_read_positions(&self, partition: usize) -> Option<[EntryId; 4]> {
        self.partitions[partition].get_read_positions()
    }

    fn accept_entries(
        &self,
        partition: usize,
        token: Option<&FencingToken>,
        lane: Lane,
        entries: Vec<Entry>,
    ) -> bool {
        token.is_some_and(|token| self.partitions[partition].accept_entries(token, lane, entries))
    }

    fn release_entries(&self, partition: usize, settlements: &[Settlement]) {
        self.partitions[partition].release_entries(settlements);
    }

    fn invalidate(&self, partition: usize) {
        self.partitions[partition].end_epoch();
    }

    fn request_heartbeat(&self, partition: usize) {
        self.partitions[partition].heartbeat_requested.notify_one();
    }

    /// The next epoch finds them in the pending list.
    fn recover_orphans<'a>(&'a self, _: usize, _: &'a Store) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn store_checkpoints<'a>(&'a self, store: &'a Store) -> BoxFuture<'a, ()> {
        let calls =
            self.partitions.iter().map(|partition| store_final_checkpoint(partition, store));
        Box::pin(join_all(calls).map(drop))
    }

    fn spawn_services(
        self: Arc<Self>,
        lease_store: &Store,
        background: &BackgroundRuntime,
        health_registry: &HealthRegistry,
    ) -> JoinHandle<()> {
        let read_permits = Arc::new(Semaphore::new(MAX_PENDING_READS));
        let fetchers = self.partitions.iter().map(|partition| {
            let fetcher = PendingFetcher {
                partition: partition.clone(),
                store: background.store().clone(),
                read_permits: read_permits.clone(),
            };
            (fetcher, partition.get_keys().to_string())
        });
        background.supervise_all(fetchers, health_registry);
        let mut leases = Vec::new();
        for shard in &self.partitions[0].consumer.shards {
            let batcher = (shard.partitions.len() > 1).then(|| Arc::new(RenewalBatcher::new()));
            for partition in shard.partitions.iter().map(|index| &self.partitions[*index]) {
                let lease =
                    PartitionLease::new(partition.clone(), lease_store.clone(), batcher.clone());
                leases.push((lease, partition.get_keys().to_string()));
            }
        }
        background.supervise_all(leases, health_registry)
    }
}
