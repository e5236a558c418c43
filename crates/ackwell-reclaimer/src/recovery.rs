use ackwell_core::Result;
use ackwell_core::internal::{HealthWarning, NextStep, Service, SignalReceiver};
use ackwell_store::format::GroupKeys;
use ackwell_store::operations::reclaim::ReclaimedMessage;

use crate::maintenance::PartitionContext;

/// Reclaims the entries of consumers that have gone silent, and then removes those consumers.
pub(crate) struct Recovery {
    context: PartitionContext,
    keys: GroupKeys,
    activity: SignalReceiver,
    warning: HealthWarning,
}

impl Recovery {
    pub fn new(context: PartitionContext, keys: GroupKeys, warning: HealthWarning) -> Self {
        Self { activity: context.signals.activity.subscribe(), context, keys, warning }
    }
}

impl Service for Recovery {
    const NAME: &'static str = "reclaiming";

    async fn run_step(&mut self) -> Result<NextStep> {
        let response = self.context.store.reclaim_entries(&self.keys).await?;
        let group = self.keys.group();
        for ReclaimedMessage { id, consumer: from, crash_count, is_dead_letter } in
            &response.messages
        {
            if *is_dead_letter {
                tracing::error!(id, group, from, reason = "crashed", "dead-lettered");
            } else {
                tracing::info!(id, group, from, crash_count, "reclaimed from a silent consumer");
            }
        }
        for id in &response.deleted_ids {
            tracing::warn!(id, group, "a pending entry was deleted from its stream");
        }
        let candidate_count = response.candidate_count;
        self.warning.set((candidate_count > 0).then(|| {
            format!("In {}, {candidate_count} messages are poison candidates: workers crashed while they held them.", self.keys)
        }));
        if response.has_late_heartbeat {
            // That consumer may have left entries or follow-ups in any partition.
            for signals in self.context.list_dependent_signals() {
                signals.activity.send();
                signals.wake.send();
            }
        }
        Ok(match response.has_pending {
            true => NextStep::after(response.next_delay),
            false => self.context.schedule_on_activity(response.next_delay),
        })
    }

    async fn wait_for_signal(&mut self) {
        self.activity.wait().await;
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
