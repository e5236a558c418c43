use std::time::Duration;

use ackwell_core::Result;
use ackwell_core::internal::{NextStep, Service, SignalReceiver};
use ackwell_store::format::GroupKeys;

use crate::maintenance::PartitionContext;

/// About how long finished messages still count for `max_backlog`.
const RECOUNT_INTERVAL: Duration = Duration::from_millis(100);
/// How often an active partition with no `max_backlog` is checked for one.
const LIMIT_POLL_INTERVAL: Duration = Duration::from_secs(4);

/// Lowers the count that `max_backlog` reads after acknowledgements, which run no script. It runs
/// only on activity: the trimmer recounts an idle partition.
pub(crate) struct BacklogCounter {
    context: PartitionContext,
    keys: GroupKeys,
    activity: SignalReceiver,
}

impl BacklogCounter {
    pub fn new(context: PartitionContext, keys: GroupKeys) -> Self {
        Self { activity: context.signals.activity.subscribe(), context, keys }
    }
}

impl Service for BacklogCounter {
    const NAME: &'static str = "counting the backlog";

    async fn run_step(&mut self) -> Result<NextStep> {
        let has_limit = self.context.store.refresh_owned_count(&self.keys).await?;
        let min_delay = if has_limit { RECOUNT_INTERVAL } else { LIMIT_POLL_INTERVAL };
        Ok(NextStep::OnSignal { min_delay, max_delay: Duration::MAX })
    }

    async fn wait_for_signal(&mut self) {
        self.activity.wait().await;
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
