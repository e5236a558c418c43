use std::sync::Arc;
use std::time::Duration;

use ackwell_core::internal::{NextStep, Service};

use super::connections::Connections;
use crate::{Error, PRUNE_BATCH_SIZE};

const MIN_INTERVAL_MS: u64 = 200;
const MAX_INTERVAL_MS: u64 = 60_000;

/// Deletes sent rows that are past their retention.
pub(super) struct Pruner {
    pub connections: Arc<Connections>,
    pub retention_ms: u64,
}

impl Service for Pruner {
    const NAME: &'static str = "pruning";

    async fn run_step(&mut self) -> ackwell_core::Result<NextStep> {
        let retention_ms = self.retention_ms;
        let statement = format!(
            "DELETE FROM ackwell_outbox_sent WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM ackwell_outbox_sent
                WHERE sent_at < now() - {retention_ms} * interval '1 millisecond'
                ORDER BY sent_at LIMIT {PRUNE_BATCH_SIZE} FOR UPDATE SKIP LOCKED))"
        );
        let result = self.connections.execute(&statement).await;
        if result.map_err(Error::into_service_error)? == PRUNE_BATCH_SIZE {
            return Ok(NextStep::Now);
        }
        let interval_ms = retention_ms.clamp(MIN_INTERVAL_MS, MAX_INTERVAL_MS);
        Ok(NextStep::After(Duration::from_millis(interval_ms)))
    }
}
