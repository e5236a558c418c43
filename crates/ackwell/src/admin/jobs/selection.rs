use std::collections::HashSet;

use ackwell_core::JobStatus;
use ackwell_core::internal::flush_job_commands;
use ackwell_store::Store;
use ackwell_store::format::job::{JobState, format_job_name, split_job_name};
use ackwell_store::format::{EntryId, StreamKeys};
use ackwell_store::operations::job_search::{JobCursor, ScannedJob};
use ackwell_store::operations::jobs::JobTarget;
use futures::future::try_join_all;

use crate::admin::dead_letters::ReplayCounts;
use crate::admin::inspector::Inspector;
use crate::admin::search::{Listing, Page, PageReader};
use crate::admin::status::StreamSnapshot;
use crate::{DeadLettersExt, Filter, Result};

/// A stream's jobs, from [`Inspector::jobs`]. Each call scans the records of every partition.
#[derive(Clone, Debug)]
#[must_use]
pub struct JobSelection {
    inspector: Inspector,
    stream: String,
    states: Vec<JobState>,
    type_names: Vec<String>,
}

/// An item of [`JobSelection::list`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListedJob {
    /// Its id.
    pub id: String,
    /// The name of its type.
    pub type_name: String,
    /// The index of its partition.
    pub partition: u32,
    /// `None` if its record is corrupt.
    pub status: Option<JobStatus>,
}

/// The result of [`JobSelection::retry_all`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RetryCounts {
    /// Jobs whose delay or backoff was ended.
    pub promoted: u64,
    /// The dead letters of failed jobs.
    pub dead_letters: ReplayCounts,
}

#[derive(Clone, Copy)]
enum Change {
    Cancel,
    RetryNow,
}

impl Inspector {
    /// Returns all the jobs of `stream`, to filter, list, cancel or retry.
    pub fn jobs(&self, stream: &str) -> JobSelection {
        let (states, type_names) = Default::default();
        JobSelection { inspector: self.clone(), stream: stream.to_owned(), states, type_names }
    }
}

impl JobSelection {
    /// Selects jobs in `state`. Each further call adds an alternative.
    pub fn state(mut self, state: JobState) -> Self {
        self.states.push(state);
        self
    }

    /// Selects jobs of the type `name`. Each further call adds an alternative.
    pub fn type_name(mut self, name: impl Into<String>) -> Self {
        self.type_names.push(name.into());
        self
    }

    /// Lists the jobs, partition by partition and in no order within each.
    pub async fn list(&self) -> Result<Listing<ListedJob>> {
        let readers = self.open_readers().await?;
        Ok(Listing::new(readers.into_iter().map(JobReader::into_source).collect()))
    }

    /// Cancels those that are unfinished, and their children. Returns how many it changed.
    pub async fn cancel_all(&self) -> Result<u64> {
        self.change_all(Change::Cancel).await
    }

    /// Ends the delay or the backoff of those that have one, and replays those that have failed.
    pub async fn retry_all(&self) -> Result<RetryCounts> {
        let promoted = self.change_all(Change::RetryNow).await?;
        let mut counts = RetryCounts { promoted, ..RetryCounts::default() };
        if !self.has_state(JobState::Failed) {
            return Ok(counts);
        }
        for (type_name, job_type) in self.inspector.job_types(&self.stream).await? {
            if self.has_type(&type_name) {
                let letters = self.inspector.client.dead_letters(&self.stream, &job_type.group);
                let letters = letters.matching(Filter::new().type_name(type_name));
                counts.dead_letters.add(letters.replay_all_with_counts().await?);
            }
        }
        Ok(counts)
    }

    async fn change_all(&self, change: Change) -> Result<u64> {
        let mut changed_count = 0;
        for mut reader in self.open_readers().await? {
            let partition = reader.cursor.partition().clone();
            while let Some(page) = reader.read_page().await? {
                let changes: Vec<_> =
                    page.iter().map(|(_, job)| self.change_job(&partition, job, change)).collect();
                let results = try_join_all(changes).await?;
                changed_count += results.into_iter().map(u64::from).sum::<u64>();
            }
            flush_job_commands(&self.inspector.client, &partition).await;
        }
        Ok(changed_count)
    }

    async fn change_job(
        &self,
        partition: &StreamKeys,
        job: &ListedJob,
        change: Change,
    ) -> Result<bool> {
        let Some(state) = job.status.as_ref().map(JobStatus::state) else { return Ok(false) };
        let name = format_job_name(&job.type_name, &job.id);
        let (store, target) = (self.inspector.store(), JobTarget { partition, name: &name });
        match (change, state) {
            (Change::Cancel, _) if !state.is_finished() => store.cancel_job(target, None).await,
            (Change::RetryNow, JobState::Delayed | JobState::Retrying) => {
                store.retry_job_now(target).await
            }
            _ => Ok(false),
        }
    }

    async fn open_readers(&self) -> Result<Vec<JobReader>> {
        let snapshot = StreamSnapshot::read(&self.inspector, &self.stream).await?;
        let only_type = match &self.type_names[..] {
            [type_name] => Some(type_name.as_str()),
            _ => None,
        };
        let readers = snapshot.keys().map(|keys| JobReader {
            store: self.inspector.store().clone(),
            selection: self.clone(),
            cursor: JobCursor::new(keys.clone(), only_type, None),
            listed_generations: HashSet::new(),
        });
        Ok(readers.collect())
    }

    fn has_state(&self, state: JobState) -> bool {
        self.states.is_empty() || self.states.contains(&state)
    }

    fn has_type(&self, type_name: &str) -> bool {
        self.type_names.is_empty() || self.type_names.iter().any(|name| name == type_name)
    }
}

struct JobReader {
    store: Store,
    selection: JobSelection,
    cursor: JobCursor,
    /// HSCAN repeats records if their hash shrinks meanwhile.
    listed_generations: HashSet<u64>,
}

impl JobReader {
    fn select_job(&mut self, scanned: ScannedJob) -> Option<ListedJob> {
        let (name, status) = match scanned {
            ScannedJob::Readable(job) => {
                let status = JobStatus::new(&job);
                let is_selected = self.selection.has_state(status.state())
                    && self.listed_generations.insert(job.record.generation);
                is_selected.then_some((job.name, Some(status)))?
            }
            ScannedJob::Corrupt { name } => {
                self.selection.states.is_empty().then_some((name, None))?
            }
        };
        let (type_name, id) = split_job_name(&name);
        self.selection.has_type(type_name).then(|| ListedJob {
            id: id.to_owned(),
            type_name: type_name.to_owned(),
            partition: self.cursor.partition().index(),
            status,
        })
    }
}

impl PageReader for JobReader {
    type Item = ListedJob;

    async fn read_page(&mut self) -> Result<Option<Page<ListedJob>>> {
        let Some(page) = self.store.read_job_page(&mut self.cursor).await? else { return Ok(None) };
        let jobs = page.into_iter().filter_map(|scanned| self.select_job(scanned));
        Ok(Some(jobs.map(|job| (EntryId::default(), job)).collect()))
    }
}
