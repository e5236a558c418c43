use ackwell_core::Result;
use ackwell_core::internal::{NextStep, Service, SignalReceiver};
use ackwell_store::format::GroupKeys;
use ackwell_store::operations::status::SAMPLE_INTERVAL;

use crate::maintenance::PartitionContext;

/// Leaves counts in Redis from which `status` computes a group's rates.
pub(crate) struct Sampler {
    context: PartitionContext,
    keys: GroupKeys,
    activity: SignalReceiver,
}

impl Sampler {
    pub fn new(context: PartitionContext, keys: GroupKeys) -> Self {
        Self { activity: context.signals.activity.subscribe(), context, keys }
    }
}

impl Service for Sampler {
    const NAME: &'static str = "sampling rates";

    async fn run_step(&mut self) -> Result<NextStep> {
        self.context.store.record_rate_sample(&self.keys).await?;
        Ok(self.context.schedule_on_activity(SAMPLE_INTERVAL))
    }

    async fn wait_for_signal(&mut self) {
        self.activity.wait().await;
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
