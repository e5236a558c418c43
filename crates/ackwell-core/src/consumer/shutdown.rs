//! Stopping without losing or repeating work.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ackwell_store::Store;
use ackwell_store::validation::MAX_WAIT;
use futures::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::group::GroupConsumer;
use super::in_flight::InFlightTable;
use super::ownership::Ownership;
use super::{Consumer, OutboxRelay, RunningGroup};
use crate::runtime::BackgroundRuntime;

/// The last part of the shutdown deadline is kept for telling Redis. It is also the most that
/// shutdown waits for an optional step, such as leaving the group.
pub(super) const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

impl Consumer {
    /// Requeues what has not started, finishes what has, and returns within `timeout`. If `interrupt`
    /// completes first, running work is requeued at once.
    pub async fn stop(
        mut self,
        timeout: Duration,
        interrupt: impl Future,
        background: &BackgroundRuntime,
    ) {
        let mut deadline = Instant::now() + timeout.min(MAX_WAIT);
        self.stopping.cancel();
        self.groups.iter().for_each(RunningGroup::close);

        let mut broadcast_readers = std::mem::take(&mut self.broadcast_readers);
        let finished = async {
            self.wait_for_groups(|table| table.count_unfinished() == 0).await;
            while broadcast_readers.join_next().await.is_some() {}
        };
        tokio::select! {
            _ = timeout_at(deadline - FLUSH_TIMEOUT.min(timeout / 5), finished) => {}
            _ = interrupt => deadline = deadline.min(Instant::now() + FLUSH_TIMEOUT),
        }
        drop(broadcast_readers);
        self.executors.abort_all();
        for RunningGroup { consumer, .. } in &self.groups {
            let cut_short = consumer.update_table(InFlightTable::requeue_running);
            if cut_short > 0 {
                tracing::warn!(
                    group = consumer.get_keys(0).group(),
                    cut_short,
                    "requeued running work to end the shutdown"
                );
            }
        }

        let flushed = async {
            while self.fetchers.join_next().await.is_some() {}
            self.wait_for_groups(|table| {
                table.count_entries() == 0 && !table.has_unreleased_permits()
            })
            .await;
        };
        if timeout_at(deadline, flushed).await.is_ok() {
            let _ = timeout_at(
                deadline.min(Instant::now() + FLUSH_TIMEOUT),
                self.leave_groups(background),
            )
            .await;
        }
        let unconfirmed: usize = self
            .groups
            .iter()
            .map(|group| group.consumer.read_table(InFlightTable::count_entries))
            .sum();
        if unconfirmed > 0 {
            tracing::warn!(
                unconfirmed,
                "stopped before Redis confirmed all work: it may run again"
            );
        }
    }

    async fn wait_for_groups(&self, is_done: fn(&InFlightTable) -> bool) {
        for group in &self.groups {
            group.consumer.wait_until(is_done).await;
        }
    }

    async fn leave_groups(&self, background: &BackgroundRuntime) {
        self.lease_tasks.iter().for_each(JoinHandle::abort);
        let mut tasks = Vec::new();
        for RunningGroup { consumer, ownership } in &self.groups {
            let store = background.store().clone();
            tasks.push(background.spawn(leave_group(consumer.clone(), ownership.clone(), store)));
        }
        join_all(tasks).await;
    }
}

impl RunningGroup {
    /// Requeues what has not started, and asks the rest to stop.
    fn close(&self) {
        self.consumer.update_table(InFlightTable::close);
        self.consumer.state_changed.send();
        for partition in 0..self.consumer.partitions.len() {
            self.ownership.invalidate(partition);
            self.ownership.request_heartbeat(partition);
        }
    }
}

/// Leaves the first partition last. If another has work left, its heartbeat there stays to expire,
/// which sends reclaimers to every partition.
async fn leave_group(consumer: Arc<GroupConsumer>, ownership: Arc<dyn Ownership>, store: Store) {
    let _ = tokio::time::timeout(FLUSH_TIMEOUT / 2, ownership.store_checkpoints(&store)).await;
    let mut leaves = Vec::new();
    for partition in 1..consumer.partitions.len() {
        leaves.push(leave_partition(&consumer, &store, partition, false));
    }
    let has_left_work = join_all(leaves).await.contains(&false);
    leave_partition(&consumer, &store, 0, has_left_work).await;
}

/// Returns whether it left nothing behind.
async fn leave_partition(
    consumer: &GroupConsumer,
    store: &Store,
    index: usize,
    keeps_heartbeat: bool,
) -> bool {
    let partition = &consumer.partitions[index];
    if consumer.has_follow_ups.load(Ordering::Relaxed) {
        let keys = partition.member.keys.clone();
        let relay = OutboxRelay::new(
            store.clone(),
            consumer.client.namespace(),
            keys,
            partition.signals.clone(),
            &consumer.labels,
        );
        // The next worker's promoter finds what remains.
        let _ = tokio::time::timeout(FLUSH_TIMEOUT / 2, relay.relay_all()).await;
    }
    store.leave_group(&partition.member, keeps_heartbeat).await.unwrap_or(false)
}
