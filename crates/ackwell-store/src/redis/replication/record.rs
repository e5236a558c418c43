//! The stored record of a primary's replicas. INFO forgets a replica when its link closes, so a
//! new client learns from this record which ones are missing, and since when.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::observation::{MAX_LAG, Observation};

/// How long a missing replica stays recorded after the writer's own grace period, for clients that
/// have a longer one.
const RETENTION: Duration = Duration::from_secs(3600);

/// Its field names are part of the stored format. All times are the primary's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ReplicaRecord {
    /// The process that it describes. Replication copies the record to that one's successors.
    pub run_id: String,
    /// When a replica was last added.
    pub joined_ms: u64,
    pub sync_count: u64,
    pub replicas: BTreeMap<String, RecordedReplica>,
    pub expected: Option<ExpectedCount>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RecordedReplica {
    /// 0 if it was expected, so that it cannot count as another's replacement.
    pub joined_ms: u64,
    pub missing_since_ms: Option<u64>,
}

/// A number of replicas whose addresses are unknown.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ExpectedCount {
    pub count: usize,
    pub since_ms: u64,
}

impl ReplicaRecord {
    /// Returns whether `observation` shows a synchronization that no client has recorded.
    pub fn has_unrecorded_sync(&self, observation: &Observation) -> bool {
        let recorded_count = if self.run_id == observation.run_id { self.sync_count } else { 0 };
        observation.sync_count > recorded_count
    }

    /// Applies `observation`. `has_unknown_replica` says that a replica came and went unobserved.
    pub fn update(
        &mut self,
        observation: &Observation,
        has_unknown_replica: bool,
        grace: Duration,
    ) {
        let now_ms = observation.now_ms;
        if self.run_id != observation.run_id {
            *self = self.build_successor(observation, grace);
        }
        self.sync_count = observation.sync_count;
        if has_unknown_replica {
            let count = self.count_awaited(now_ms, grace).max(1);
            self.expected = Some(ExpectedCount { count, since_ms: now_ms });
        }

        // After the clock steps back, a grace period restarts instead of starting in the future.
        let clamp = |since_ms: u64| since_ms.min(now_ms);
        for replica in self.replicas.values_mut() {
            replica.missing_since_ms = Some(replica.missing_since_ms.map_or(now_ms, clamp));
        }
        let is_expected =
            self.expected.is_some_and(|expected| get_age(expected.since_ms, now_ms) < grace);
        let mut connected_count = 0;
        for listed in observation.replicas.iter().filter(|listed| listed.is_connected()) {
            let replica = self.replicas.entry(listed.name.clone()).or_insert_with(|| {
                self.joined_ms = now_ms;
                let joined_ms = if is_expected { 0 } else { now_ms };
                RecordedReplica { joined_ms, missing_since_ms: None }
            });
            replica.missing_since_ms = None;
            connected_count += 1;
        }

        let is_obsolete = |since_ms| get_age(since_ms, now_ms) >= grace + RETENTION;
        self.replicas.retain(|_, replica| !replica.missing_since_ms.is_some_and(is_obsolete));
        self.expected = self
            .expected
            .filter(|expected| expected.count > connected_count && !is_obsolete(expected.since_ms))
            .map(|expected| ExpectedCount { since_ms: clamp(expected.since_ms), ..expected });
    }

    /// Returns the record of a process that has replaced this record's. It expects the same
    /// replicas, apart from itself if it was one of them.
    fn build_successor(&self, observation: &Observation, grace: Duration) -> Self {
        let now_ms = observation.now_ms;
        // A restarted primary is younger than the record. A promoted replica is older.
        let was_replica = observation.has_previous_history
            && observation.uptime.saturating_add(MAX_LAG) > get_age(self.joined_ms, now_ms);
        let count = self.count_awaited(now_ms, grace).saturating_sub(was_replica.into());
        Self {
            run_id: observation.run_id.clone(),
            joined_ms: self.joined_ms,
            expected: (count > 0).then_some(ExpectedCount { count, since_ms: now_ms }),
            ..Self::default()
        }
    }

    fn count_awaited(&self, now_ms: u64, grace: Duration) -> usize {
        let is_recent = |since_ms| get_age(since_ms, now_ms) < grace;
        let replicas = self.replicas.values();
        let named_count =
            replicas.filter(|replica| replica.missing_since_ms.is_none_or(is_recent)).count();
        let expected = self.expected.filter(|expected| is_recent(expected.since_ms));
        named_count.max(expected.map_or(0, |expected| expected.count))
    }
}

pub(super) fn get_age(since_ms: u64, now_ms: u64) -> Duration {
    Duration::from_millis(now_ms.saturating_sub(since_ms))
}
