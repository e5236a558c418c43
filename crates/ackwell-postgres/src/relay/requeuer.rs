use std::sync::Arc;

use ackwell_core::internal::{NextStep, Service};

use super::connections::Connections;
use crate::Error;
use crate::queue::QUARANTINE_SUFFIX;

/// Returns quarantined rows to their queues, once. They may have been repaired, or this release may
/// decode what the previous one could not.
pub(super) struct Requeuer {
    pub connections: Arc<Connections>,
}

impl Service for Requeuer {
    const NAME: &'static str = "requeueing quarantined rows";

    async fn run_step(&mut self) -> ackwell_core::Result<NextStep> {
        let statement = format!(
            "UPDATE ackwell_outbox SET queue = left(queue, -{}), error = NULL
            WHERE queue LIKE '%{QUARANTINE_SUFFIX}'",
            QUARANTINE_SUFFIX.len()
        );
        self.connections.execute(&statement).await.map_err(Error::into_service_error)?;
        Ok(NextStep::Done)
    }
}
