use std::sync::Arc;
use std::time::{Duration, Instant};

use ackwell_store::Store;
use ackwell_store::format::constants::BATCH_BYTES;
use ackwell_store::format::consumer::EntryRef;
use tokio::sync::Semaphore;

use super::epoch::{NextFetch, OrderedPartition};
use crate::Result;
use crate::consumer::in_flight::InFlightTable;
use crate::runtime::{NextStep, Service};

/// Memory that another partition frees wakes nobody here.
const MEMORY_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Reads pending entries: those that an epoch inherits, and those that it has evicted.
pub(super) struct PendingFetcher {
    pub partition: Arc<OrderedPartition>,
    pub store: Store,
    pub read_permits: Arc<Semaphore>,
}

impl Service for PendingFetcher {
    const NAME: &'static str = "fetching pending entries";

    async fn run_step(&mut self) -> Result<NextStep> {
        let partition = &self.partition;
        let consumer = &partition.consumer;
        let (token, fetch) = match partition.get_next_fetch() {
            NextFetch::Now(token, fetch) => (token, fetch),
            NextFetch::Later(None) => return Ok(NextStep::IDLE),
            NextFetch::Later(Some(due_at)) => {
                return Ok(NextStep::on_signal_or_after(
                    due_at.saturating_duration_since(Instant::now()),
                ));
            }
        };
        let _permit = self.read_permits.acquire().await;
        if !consumer.read_table(InFlightTable::has_free_memory) {
            return Ok(NextStep::on_signal_or_after(MEMORY_POLL_INTERVAL));
        }

        let range = fetch.get_range();
        let max_bytes = consumer.reply_limit.lock().get_max_bytes(Instant::now()).min(BATCH_BYTES);
        let result = self
            .store
            .read_pending_entries(
                partition.get_keys(),
                range.lane,
                [range.first, range.last],
                max_bytes,
            )
            .await;
        let page = result.inspect_err(|error| {
            if error.code().is_none() {
                consumer.reply_limit.lock().record_failure(max_bytes, Instant::now());
            }
        })?;
        for id in &page.deleted_ids {
            consumer.report_deleted(partition.index, EntryRef { lane: range.lane, id: *id });
        }
        partition.accept_pending(&token, fetch, page);
        Ok(NextStep::Now)
    }

    async fn wait_for_signal(&mut self) {
        self.partition.fetch_requested.notified().await;
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
