//! What a group's consumer does for the jobs among its messages: `starter` marks each as running,
//! and `monitor` follows it until it ends.

mod monitor;
mod starter;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

pub(super) use self::monitor::JobMonitor;
pub(super) use self::starter::{JobStarter, StartQueue};
use crate::handler::{DeliveryTag, JobPartition, JobRun};

/// The jobs that one group's consumer is running.
#[derive(Default)]
pub(crate) struct RunningJobs {
    /// By partition. A group with no job type has none.
    pub partitions: Vec<(Arc<JobPartition>, StartQueue)>,
    runs: Mutex<HashMap<DeliveryTag, RegisteredRun>>,
}

#[derive(Clone)]
struct RegisteredRun {
    run: Arc<JobRun>,
    partition: usize,
    checked_at: Instant,
}

impl RunningJobs {
    pub fn new(partitions: impl Iterator<Item = JobPartition>) -> Self {
        let partitions = partitions.map(|partition| (partition.into(), StartQueue::default()));
        Self { partitions: partitions.collect(), runs: Mutex::default() }
    }

    /// Creates a run of the job `name`, which the monitor follows until the guard is dropped.
    pub fn register_run(&self, tag: DeliveryTag, partition: usize, name: String) -> RunGuard<'_> {
        let run = Arc::new(JobRun::new(name, Some(self.partitions[partition].0.clone())));
        let registered = RegisteredRun { run: run.clone(), partition, checked_at: Instant::now() };
        self.runs.lock().insert(tag, registered);
        RunGuard { jobs: self, tag, run }
    }

    pub fn is_cancelled(&self, tag: DeliveryTag) -> bool {
        self.runs
            .lock()
            .get(&tag)
            .is_some_and(|registered| registered.run.cancellation.is_cancelled())
    }
}

pub(crate) struct RunGuard<'a> {
    jobs: &'a RunningJobs,
    tag: DeliveryTag,
    pub run: Arc<JobRun>,
}

impl Drop for RunGuard<'_> {
    fn drop(&mut self) {
        self.jobs.runs.lock().remove(&self.tag);
    }
}
