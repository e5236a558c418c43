use ackwell_core::Result;
use ackwell_core::internal::{NextStep, Service, SignalReceiver};

use crate::maintenance::PartitionContext;

/// Removes entries that every group has finished.
pub(crate) struct Trimmer {
    context: PartitionContext,
    activity: SignalReceiver,
}

impl Trimmer {
    pub fn new(context: PartitionContext) -> Self {
        Self { activity: context.signals.activity.subscribe(), context }
    }
}

impl Service for Trimmer {
    const NAME: &'static str = "trimming";
    const MUST_START: bool = true;

    async fn run_step(&mut self) -> Result<NextStep> {
        let response = self.context.store.trim_partition(&self.context.scope).await?;
        if response.is_server_full {
            for signals in self.context.list_dependent_signals() {
                signals.activity.send();
            }
        }
        Ok(match (response.has_more, response.is_server_full) {
            (true, _) => NextStep::Now,
            (false, true) => NextStep::After(response.next_delay),
            (false, false) => self.context.schedule_on_activity(response.next_delay),
        })
    }

    async fn wait_for_signal(&mut self) {
        self.activity.wait().await;
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
