//! Combines the lease renewals of the partitions in one slot into one command.

use std::time::{Duration, Instant};

use ackwell_store::Store;
use ackwell_store::operations::ownership::{PartitionLeaseResponse, PartitionRenewal};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// How long the first renewal of a batch waits for the others.
const LINGER: Duration = Duration::from_millis(5);

pub(super) struct RenewalBatcher {
    /// The partitions' timers count from this, so that they expire together.
    created_at: Instant,
    waiting: Mutex<Vec<(PartitionRenewal, oneshot::Sender<PartitionLeaseResponse>)>>,
}

impl RenewalBatcher {
    pub fn new() -> Self {
        Self { created_at: Instant::now(), waiting: Mutex::default() }
    }

    /// Returns the time until the next multiple of `interval`, which is at most `interval`.
    pub fn align_delay(&self, interval: Duration) -> Duration {
        let phase_ns = self.created_at.elapsed().as_nanos() % interval.as_nanos().max(1);
        interval - Duration::from_nanos_u128(phase_ns)
    }

    /// Returns `None` if the partition needs a call of its own: its ownership may change, or the
    /// batch failed. That call reports the error, for the partition that has it.
    ///
    /// The first caller sends the batch, so callers must be cancelled together.
    pub async fn renew(
        &self,
        store: &Store,
        renewal: PartitionRenewal,
    ) -> Option<PartitionLeaseResponse> {
        let (sender, receiver) = oneshot::channel();
        let is_first = {
            let mut waiting = self.waiting.lock();
            waiting.push((renewal, sender));
            waiting.len() == 1
        };
        if is_first {
            tokio::time::sleep(LINGER).await;
            self.send_batch(store).await;
        }
        receiver.await.ok()
    }

    async fn send_batch(&self, store: &Store) {
        let batch = std::mem::take(&mut *self.waiting.lock());
        let (renewals, senders): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let responses = store.renew_partitions(&renewals).await.unwrap_or_default();
        for (sender, response) in senders.into_iter().zip(responses) {
            if let Some(response) = response {
                let _ = sender.send(response);
            }
        }
    }
}
