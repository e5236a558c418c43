use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ackwell_store::Store;
use ackwell_store::operations::jobs::RunCheck;
use futures::future::join_all;
use tokio::sync::watch;

use crate::Result;
use crate::consumer::group::GroupConsumer;
use crate::handler::{DeliveryTag, JobRun};
use crate::runtime::{NextStep, Service};

/// Progress is stored at most this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// A run is checked this often with no hint, in case the hint of its cancellation was lost.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The most runs in one call of the script.
const MAX_CALL_ITEMS: usize = 512;

type DueRun = (DeliveryTag, Arc<JobRun>);

/// Stores the progress of running jobs, and tells handlers of cancellations. It runs on the
/// background thread, so that a handler that blocks its own still hears.
pub(crate) struct JobMonitor {
    consumer: Arc<GroupConsumer>,
    store: Store,
    cancellations: watch::Receiver<()>,
    must_check_all: bool,
    has_subscribed: bool,
}

impl JobMonitor {
    pub fn new(consumer: Arc<GroupConsumer>, store: Store) -> Self {
        let cancellations = consumer.client.job_listener().watch_cancellations();
        Self { consumer, store, cancellations, must_check_all: false, has_subscribed: false }
    }

    /// Returns the runs to check now, by partition.
    fn take_due_runs(&self) -> BTreeMap<usize, Vec<DueRun>> {
        let now = Instant::now();
        let mut due_runs = BTreeMap::<_, Vec<_>>::new();
        for (tag, registered) in self.consumer.jobs.runs.lock().iter_mut() {
            if self.must_check_all
                || now >= registered.checked_at + POLL_INTERVAL
                || registered.run.get_unstored_progress().is_some()
            {
                registered.checked_at = now;
                due_runs
                    .entry(registered.partition)
                    .or_default()
                    .push((*tag, registered.run.clone()));
            }
        }
        due_runs
    }

    async fn check_runs(&self, partition: usize, runs: &[DueRun]) -> Result<()> {
        let mut checks = Vec::with_capacity(runs.len());
        for (_, run) in runs {
            checks.push(RunCheck { run: &run.run_ref, progress: run.get_unstored_progress() });
        }
        let results = self.store.check_job_runs(self.consumer.get_keys(partition), &checks).await?;
        for (((tag, run), check), is_cancelling) in runs.iter().zip(checks).zip(results) {
            if let Some(progress) = check.progress {
                run.mark_progress_stored(progress);
            }
            if is_cancelling {
                run.cancellation.cancel();
                self.consumer.update_table(|table| table.get_cancellation(*tag)).cancel();
            }
        }
        Ok(())
    }
}

impl Service for JobMonitor {
    const NAME: &'static str = "following running jobs";
    const MUST_START: bool = true;

    async fn run_step(&mut self) -> Result<NextStep> {
        if !self.has_subscribed {
            self.consumer.client.job_listener().get_status().await?;
            self.has_subscribed = true;
        }
        let due_runs = self.take_due_runs();
        let mut checks = Vec::new();
        for (partition, runs) in &due_runs {
            for chunk in runs.chunks(MAX_CALL_ITEMS) {
                checks.push(self.check_runs(*partition, chunk));
            }
        }
        join_all(checks).await.into_iter().collect::<Result<()>>()?;
        self.must_check_all = false;
        Ok(NextStep::on_signal_or_after(PROGRESS_INTERVAL))
    }

    async fn wait_for_signal(&mut self) {
        // The client, which this holds, keeps the channel open.
        let _ = self.cancellations.changed().await;
        self.must_check_all = true;
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
