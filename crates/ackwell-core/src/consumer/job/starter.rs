use std::collections::VecDeque;
use std::sync::Arc;

use ackwell_store::Store;
use ackwell_store::operations::jobs::{StartJobRequest, StartJobResult};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::Result;
use crate::consumer::group::GroupConsumer;
use crate::runtime::{NextStep, Service};

/// The most jobs in one call of the script.
const MAX_CALL_ITEMS: usize = 256;

type QueuedStart = (StartJobRequest, oneshot::Sender<StartJobResult>);

/// The starts that executors wait for, in one partition.
#[derive(Default)]
pub(crate) struct StartQueue {
    starts: Mutex<Vec<QueuedStart>>,
    added: Notify,
}

impl StartQueue {
    /// Marks a job as running. It waits through any outage.
    pub async fn start_job(&self, request: StartJobRequest) -> StartJobResult {
        let (sender, receiver) = oneshot::channel();
        let was_empty = {
            let mut starts = self.starts.lock();
            starts.push((request, sender));
            starts.len() == 1
        };
        if was_empty {
            self.added.notify_one();
        }
        receiver.await.unwrap_or(StartJobResult::NotOwned)
    }
}

/// Sends the starts of one partition in batches.
pub(crate) struct JobStarter {
    consumer: Arc<GroupConsumer>,
    partition: usize,
    store: Store,
    unconfirmed: VecDeque<QueuedStart>,
}

impl JobStarter {
    pub fn new(consumer: Arc<GroupConsumer>, partition: usize, store: Store) -> Self {
        Self { consumer, partition, store, unconfirmed: VecDeque::new() }
    }
}

impl Service for JobStarter {
    const NAME: &'static str = "starting jobs";

    async fn run_step(&mut self) -> Result<NextStep> {
        let (_, queue) = &self.consumer.jobs.partitions[self.partition];
        self.unconfirmed.extend(queue.starts.lock().drain(..));
        // A shutdown has dropped their executors.
        self.unconfirmed.retain(|(_, sender)| !sender.is_closed());
        if self.unconfirmed.is_empty() {
            return Ok(NextStep::IDLE);
        }
        let member = &self.consumer.partitions[self.partition].member;
        let channel = self.consumer.client.job_listener().channel();
        let requests: Vec<_> =
            self.unconfirmed.iter().take(MAX_CALL_ITEMS).map(|(request, _)| request).collect();
        for result in self.store.start_jobs(member, channel, &requests).await? {
            if let Some((_, sender)) = self.unconfirmed.pop_front() {
                let _ = sender.send(result);
            }
        }
        Ok(NextStep::Now)
    }

    async fn wait_for_signal(&mut self) {
        self.consumer.jobs.partitions[self.partition].1.added.notified().await;
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
