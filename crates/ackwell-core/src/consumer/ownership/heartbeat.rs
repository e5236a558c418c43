use std::sync::Arc;
use std::time::{Duration, Instant};

use ackwell_store::Store;

use crate::Result;
use crate::consumer::group::GroupConsumer;
use crate::runtime::{NextStep, Service, SignalReceiver};

/// How soon an ordered worker learns that another has joined.
pub(super) const MAX_ORDERED_INTERVAL: Duration = Duration::from_secs(1);
/// The wake signal also comes for timers, which may be often.
pub(super) const MIN_INTERVAL: Duration = Duration::from_millis(20);
const TYPE_REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// Keeps the consumer's heartbeat in the group's first partition, which lists the members for all.
pub(super) struct HeartbeatSender {
    consumer: Arc<GroupConsumer>,
    store: Store,
    state_changed: SignalReceiver,
    wake: SignalReceiver,
    report_types_at: Instant,
}

impl HeartbeatSender {
    pub fn new(consumer: Arc<GroupConsumer>, store: Store) -> Self {
        Self {
            state_changed: consumer.state_changed.subscribe(),
            wake: consumer.partitions[0].signals.wake.subscribe(),
            consumer,
            store,
            report_types_at: Instant::now(),
        }
    }
}

impl Service for HeartbeatSender {
    const NAME: &'static str = "sending heartbeats";
    const MUST_START: bool = true;

    async fn run_step(&mut self) -> Result<NextStep> {
        let consumer = &self.consumer;
        let member = &consumer.partitions[0].member;
        let mut max_delay = consumer.lease / 4;
        if member.is_ordered {
            max_delay = max_delay.min(MAX_ORDERED_INTERVAL);
        }
        let is_stalled = consumer.is_runtime_stalled();
        if is_stalled && !member.is_ordered {
            return Ok(NextStep::After(max_delay));
        }

        let now = Instant::now();
        let type_names = if now >= self.report_types_at {
            consumer.router.type_names.concat()
        } else {
            Vec::new()
        };
        let response = self
            .store
            .send_heartbeat(member, consumer.is_closed() || is_stalled, &type_names)
            .await?;
        if !type_names.is_empty() {
            self.report_types_at = now + TYPE_REPORT_INTERVAL;
        }
        consumer.client.clock().set(response.server_time_ms);
        let membership = Some(response.membership);
        consumer
            .membership
            .send_if_modified(|known| std::mem::replace(known, membership.clone()) != membership);
        Ok(NextStep::OnSignal { min_delay: MIN_INTERVAL, max_delay })
    }

    async fn wait_for_signal(&mut self) {
        tokio::select! {
            // Redis may have lost the types.
            () = self.state_changed.wait() => self.report_types_at = Instant::now(),
            // An ordered worker that leaves sends this.
            () = self.wake.wait(), if self.consumer.config.is_ordered => {}
        }
    }

    fn max_backoff(&self) -> Duration {
        super::get_max_backoff(self.consumer.lease)
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
