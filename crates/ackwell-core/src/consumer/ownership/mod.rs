//! Which entries are this worker's to run.
//!
//! An unordered group leases each entry: see `entry_leases`. An ordered group leases each partition,
//! and runs one message of each key at a time: see `partition`.

pub(super) mod entry_leases;
mod heartbeat;
mod partition;

use std::sync::Arc;
use std::time::Duration;

use ackwell_store::Store;
use ackwell_store::format::{Entry, EntryId, Lane};
use futures::future::BoxFuture;
use tokio::task::JoinHandle;

use self::entry_leases::EntryLeases;
use self::heartbeat::HeartbeatSender;
use self::partition::PartitionLeases;
use super::group::GroupConsumer;
use super::in_flight::{FetchCapacity, Settlement};
use crate::Result;
use crate::runtime::{BackgroundRuntime, HealthRegistry};

/// The name that one ownership epoch of a partition reads under. A read of an earlier epoch shows by it.
pub(crate) type FencingToken = Arc<str>;

/// Permission to read one partition.
pub(crate) struct ReadGrant {
    pub count: usize,
    pub token: Option<FencingToken>,
}

pub(crate) trait Ownership: Send + Sync {
    /// Returns how much of `partition` to read now, if any. `requested_count` is already asked for.
    fn grant_read(
        &self,
        partition: usize,
        capacity: FetchCapacity,
        requested_count: usize,
    ) -> Option<ReadGrant>;

    /// Returns whether one read may take entries from several partitions. If not, the fetcher peeks.
    fn allows_shared_reads(&self) -> bool;

    /// Returns the last id read on each of `Lane::READ`, to peek after, if `partition` can be read.
    fn get_read_positions(&self, partition: usize) -> Option<[EntryId; 4]>;

    /// Takes what a read gave. Returns false if `token` is no longer current.
    fn accept_entries(
        &self,
        partition: usize,
        token: Option<&FencingToken>,
        lane: Lane,
        entries: Vec<Entry>,
    ) -> bool;

    /// Takes entries out of the table, once Redis has confirmed their dispositions.
    fn release_entries(&self, partition: usize, settlements: &[Settlement]);

    /// Call it whenever local state may differ from the partition's pending list.
    fn invalidate(&self, partition: usize);

    /// Has the partition's lease checked now.
    fn request_heartbeat(&self, partition: usize);

    /// Recovers entries whose reply was lost. Call it with no read in flight.
    fn recover_orphans<'a>(
        &'a self,
        partition: usize,
        store: &'a Store,
    ) -> BoxFuture<'a, Result<()>>;

    /// Stores what the next owner needs. Call it at shutdown, with no entry in flight.
    fn store_checkpoints<'a>(&'a self, store: &'a Store) -> BoxFuture<'a, ()>;

    /// Starts the services that keep the leases, on `lease_store`. Returns the task that writes them.
    fn spawn_services(
        self: Arc<Self>,
        lease_store: &Store,
        background: &BackgroundRuntime,
        health_registry: &HealthRegistry,
    ) -> JoinHandle<()>;
}

pub(crate) fn create_ownership(consumer: &Arc<GroupConsumer>) -> Arc<dyn Ownership> {
    match consumer.config.is_ordered {
        true => Arc::new(PartitionLeases::new(consumer.clone())),
        false => Arc::new(EntryLeases(consumer.clone())),
    }
}

/// Starts the group's heartbeat and its leases. Returns the tasks to abort before it leaves.
pub(crate) fn spawn_lease_services(
    consumer: &Arc<GroupConsumer>,
    ownership: &Arc<dyn Ownership>,
    lease_store: &Store,
    background: &BackgroundRuntime,
    health_registry: &HealthRegistry,
) -> [JoinHandle<()>; 2] {
    let heartbeat = HeartbeatSender::new(consumer.clone(), lease_store.clone());
    [
        background.supervise(heartbeat, consumer.describe(), health_registry),
        ownership.clone().spawn_services(lease_store, background, health_registry),
    ]
}

/// A lease must be tried several times before it runs out.
fn get_max_backoff(lease: Duration) -> Duration {
    (lease / 8).min(Duration::from_millis(500))
}
