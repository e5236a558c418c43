use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;

use crate::Result;
use crate::admin::inspector::Inspector;

/// A job type, as the worker that started last has declared it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobType {
    /// The group that runs it.
    pub group: String,
    /// Its `job_retention`.
    pub retention: Duration,
    /// Whether it has `unique = "until_finished"`.
    pub is_unique_until_finished: bool,
}

impl Inspector {
    /// Returns the job types that workers have declared on `stream`, by name.
    pub async fn job_types(&self, stream: &str) -> Result<BTreeMap<String, JobType>> {
        let partitions = self.list_partitions(stream).await?;
        let reads: Vec<_> =
            partitions.iter().map(|keys| self.store().list_job_types(keys)).collect();
        let declarations = try_join_all(reads).await?.into_iter().flatten();
        let job_types = declarations.map(|(name, (group, options))| {
            let retention = Duration::from_millis(options.retention_ms);
            let is_unique_until_finished = options.is_unique_until_finished;
            (name, JobType { group, retention, is_unique_until_finished })
        });
        Ok(job_types.collect())
    }
}
