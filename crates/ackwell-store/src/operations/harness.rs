//! What the test harness reads and changes to skip time. These scripts are unbounded.

use std::collections::BTreeSet;
use std::time::Duration;

use super::settle::round_up_ms;
use crate::format::{Entry, GroupKeys, Scope, StreamKeys};
use crate::script::{Script, script};
use crate::{Result, Store};

static GET_ACTIVITY: Script = script!("harness/get_activity");
static LIST_PUBLISHED: Script = script!("harness/list_published");
static LIST_TYPE_REPORTS: Script = script!("harness/list_type_reports");
static SHIFT_JOBS: Script = script!("harness/shift_jobs");
static SHIFT_TIMES: Script = script!("harness/shift_times");
static WAKE: Script = script!("harness/wake");

#[derive(Default)]
pub struct Activity {
    /// A message is running, or is due.
    pub is_busy: bool,
    /// The entries that have ever been added to the lanes.
    pub added_count: u64,
    pub next_due: Option<Duration>,
}

/// A worker's latest report that it handles a type.
#[derive(PartialEq)]
pub struct TypeReport {
    pub type_name: String,
    pub expires_ms: u64,
}

impl Store {
    /// Returns a group's activity, which is idle if it has no worker. `handled_types` are those
    /// that a running worker is known to handle.
    pub async fn get_activity(
        &self,
        keys: &GroupKeys,
        handled_types: &BTreeSet<String>,
    ) -> Result<Activity> {
        let (is_busy, added_count, next_due_ms): (_, _, Option<u64>) =
            self.run(&GET_ACTIVITY.call_for(keys).args(handled_types)).await?;
        Ok(Activity { is_busy, added_count, next_due: next_due_ms.map(Duration::from_millis) })
    }

    /// Returns a partition's entries, and its timers as entries with their due times as ids.
    pub async fn list_published_entries(&self, keys: &StreamKeys) -> Result<Vec<Entry>> {
        self.run(&LIST_PUBLISHED.call(keys.all())).await
    }

    /// Only a group's first partition has reports.
    pub async fn list_type_reports(&self, keys: &GroupKeys) -> Result<Vec<TypeReport>> {
        let rows: Vec<(String, u64)> = self.run(&LIST_TYPE_REPORTS.call(keys.all())).await?;
        let to_report = |(type_name, expires_ms)| TypeReport { type_name, expires_ms };
        Ok(rows.into_iter().map(to_report).collect())
    }

    /// Moves the times that `scope` stores back by `shift`. The `handled_types` stay handled.
    pub async fn shift_times(
        &self,
        scope: &Scope,
        shift: Duration,
        handled_types: &BTreeSet<String>,
    ) -> Result<()> {
        self.run(&SHIFT_TIMES.call(scope.all()).arg(round_up_ms(shift)).args(handled_types)).await
    }

    /// Moves the times in a partition's job records and steps back by `shift`.
    pub async fn shift_job_times(&self, keys: &StreamKeys, shift: Duration) -> Result<()> {
        self.run(&SHIFT_JOBS.call(keys.all()).arg(round_up_ms(shift))).await
    }

    /// Makes a partition's workers read their due times again.
    pub async fn wake_workers(&self, keys: &StreamKeys) -> Result<()> {
        self.run(&WAKE.call(keys.all())).await
    }
}
