//! Decides which replicas a write must reach. It does no I/O.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::barrier::Copies;
use super::observation::{MAX_LAG, Observation};
use super::record::{ReplicaRecord, get_age};
use super::{Durability, Policy};
use crate::redis::address::Address;
use crate::redis::info::Info;

/// How long after it joins a replica can count as the replacement of an older one.
const REPLACEMENT_WINDOW: Duration = Duration::from_secs(10 * 60);

/// The shortest interval between two verifications of replacements.
const VERIFICATION_INTERVAL: Duration = Duration::from_secs(1);

/// How long a released replica is remembered. Its dead link may stay listed for `repl-timeout`.
const RELEASE_MEMORY: Duration = Duration::from_secs(3600);

/// One primary's replicas, as one client knows them. Its own timers are monotonic.
pub(in crate::redis) struct ReplicaTracker {
    primary_address: Address,
    durability: Durability,
    grace: Duration,
    /// The replicas that writes wait for.
    replicas: HashMap<String, Replica>,
    /// When each replica stopped being awaited, so that the record does not add it again.
    released_at: HashMap<String, Instant>,
    /// A count from another source. It holds until that many are connected, or for the grace period.
    expected: Option<(usize, Instant)>,
    /// The most that were connected at once, to this primary or to its predecessor.
    peak_count: usize,
    /// Under Sentinel or Cluster: when a majority last named this primary.
    confirmed_at: Option<Instant>,
    /// The replicas that this majority would consider in a failover.
    failover_candidates: Vec<Address>,
    observed_at: Option<Instant>,
    /// The primary's time at `observed_at`.
    observed_ms: u64,
    verified_at: Option<Instant>,
    record_state: RecordState,
    has_failed_wait: bool,
    logged_downgrade: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum RecordState {
    /// It has not been read from this process.
    Unread,
    Empty,
    InUse,
    Denied,
}

struct Replica {
    /// In the primary's time. It is 0 if the replica cannot count as a replacement.
    joined_ms: u64,
    missing_since: Option<Instant>,
    has_raised_peak: bool,
}

/// A missing replica, and a connected one that joined after it.
pub(super) struct Replacement {
    old_name: String,
    new_name: String,
    pub old_address: Address,
    pub new_address: Address,
}

pub(super) enum DurabilityChange {
    Downgraded(String),
    Restored,
}

impl ReplicaTracker {
    pub fn new(primary_address: Address, policy: &Policy) -> Self {
        Self {
            primary_address,
            durability: policy.durability,
            grace: policy.replica_grace,
            replicas: HashMap::new(),
            released_at: HashMap::new(),
            expected: None,
            peak_count: 0,
            confirmed_at: None,
            failover_candidates: Vec::new(),
            observed_at: None,
            observed_ms: 0,
            verified_at: None,
            record_state: RecordState::Unread,
            has_failed_wait: false,
            logged_downgrade: None,
        }
    }

    /// Starts from the count that Sentinel or Cluster lists, and from the replaced primary's.
    pub fn initialize(&mut self, listed_count: usize, predecessor: Option<&Self>, now: Instant) {
        let inherited_count = predecessor.map_or(0, |old| old.count_expected().saturating_sub(1));
        self.expected = Some((listed_count.max(inherited_count), now));
        self.peak_count = listed_count.max(predecessor.map_or(0, |old| old.peak_count));
        self.confirmed_at = Some(now);
    }

    /// Records that a majority of Sentinels or cluster nodes names this primary.
    pub fn confirm_primary(&mut self, failover_candidates: &[Address], now: Instant) {
        self.confirmed_at = Some(now);
        self.failover_candidates = failover_candidates.to_vec();
    }

    /// Records that the address leads to another process: a restart, or a promoted replica.
    pub fn record_new_process(&mut self, info: &Info, now: Instant) {
        self.record_state = RecordState::Unread;
        let Some(observed_at) = self.observed_at else { return };
        let uptime = Observation::parse(info).uptime;
        let was_replica = uptime > now.duration_since(observed_at) + MAX_LAG;
        self.expected = Some((self.count_expected().saturating_sub(was_replica.into()), now));
        self.replicas.clear();
    }

    /// Applies an INFO reply, and the `record` that was updated from it.
    pub(super) fn observe(
        &mut self,
        observation: &Observation,
        record: Option<&ReplicaRecord>,
        now: Instant,
    ) {
        // The time of a disconnection is unknown, so the grace period starts now.
        for replica in self.replicas.values_mut() {
            replica.missing_since.get_or_insert(now);
        }
        self.add_listed_replicas(observation, record, now);
        if let Some(record) = record {
            self.add_recorded_replicas(record, observation.now_ms, now);
        }
        self.remove_expired(now);
        self.peak_count = self.peak_count.max(self.count_connected());
        self.observed_at = Some(now);
        self.observed_ms = observation.now_ms;
        self.has_failed_wait = false;
    }

    fn add_listed_replicas(
        &mut self,
        observation: &Observation,
        record: Option<&ReplicaRecord>,
        now: Instant,
    ) {
        let connected = observation.replicas.iter().filter(|listed| listed.is_connected());
        let has_raised_peak = connected.count() > self.peak_count;
        for listed in &observation.replicas {
            let recorded = record.and_then(|record| record.replicas.get(&listed.name));
            let joined_ms = match recorded {
                Some(recorded) => recorded.joined_ms,
                None if self.expected.is_some() => 0,
                None => observation.now_ms,
            };
            if listed.is_connected() {
                self.released_at.remove(&listed.name);
                let replica = Replica { joined_ms, missing_since: None, has_raised_peak };
                self.replicas.entry(listed.name.clone()).or_insert(replica).missing_since = None;
            } else if listed.lag + MAX_LAG < self.grace {
                self.add_missing_replica(&listed.name, joined_ms, listed.lag, now);
            }
        }
    }

    fn add_recorded_replicas(&mut self, record: &ReplicaRecord, now_ms: u64, now: Instant) {
        for (name, recorded) in &record.replicas {
            if let Some(age) = recorded.missing_since_ms.map(|since_ms| get_age(since_ms, now_ms))
                && age < self.grace
            {
                self.add_missing_replica(name, recorded.joined_ms, age, now);
            }
        }
        if self.record_state == RecordState::Unread
            && let Some(expected) = record.expected
            && let age = get_age(expected.since_ms, now_ms)
            && age < self.grace
            && self.expected.is_none_or(|(count, _)| count < expected.count)
        {
            self.expected = Some((expected.count, now.checked_sub(age).unwrap_or(now)));
        }
        let is_empty = record.replicas.is_empty() && record.expected.is_none();
        self.record_state = if is_empty { RecordState::Empty } else { RecordState::InUse };
    }

    fn add_missing_replica(&mut self, name: &str, joined_ms: u64, age: Duration, now: Instant) {
        if !self.released_at.contains_key(name) {
            let missing_since = Some(now.checked_sub(age).unwrap_or(now));
            let replica = Replica { joined_ms, missing_since, has_raised_peak: false };
            self.replicas.entry(name.to_owned()).or_insert(replica);
        }
    }

    fn remove_expired(&mut self, now: Instant) {
        // A partitioned primary has lost its replicas too, and must not continue without them. So
        // the grace period runs only while a majority confirms the primary.
        let horizon = self.confirmed_at.unwrap_or(now);
        let grace = self.grace;
        let has_expired = |since: Instant| horizon.saturating_duration_since(since) >= grace;
        let expired = self.replicas.extract_if(|_, it| it.missing_since.is_some_and(has_expired));
        self.released_at.extend(expired.map(|(name, _)| (name, now)));
        self.released_at.retain(|_, time| now.duration_since(*time) < grace + RELEASE_MEMORY);
        let connected_count = self.count_connected();
        self.expected.take_if(|(count, since)| *count <= connected_count || has_expired(*since));
    }

    /// Pairs missing replicas with distinct replacements, at most once in `VERIFICATION_INTERVAL`.
    pub(super) fn take_replacements_to_verify(&mut self, now: Instant) -> Vec<Replacement> {
        let mut replacements: Vec<Replacement> = Vec::new();
        if self.verified_at.is_some_and(|time| now.duration_since(time) < VERIFICATION_INTERVAL) {
            return replacements;
        }
        for (old_name, old) in self.replicas.iter().filter(|(_, it)| it.missing_since.is_some()) {
            let candidate = self.replicas.iter().find(|(name, new)| {
                new.missing_since.is_none()
                    && new.joined_ms > old.joined_ms
                    && get_age(new.joined_ms, self.observed_ms) < REPLACEMENT_WINDOW
                    && replacements.iter().all(|paired| paired.new_name != **name)
            });
            if let Some((new_name, _)) = candidate
                && let Some(old_address) = Address::parse(old_name)
                && let Some(new_address) = Address::parse(new_name)
            {
                let (old_name, new_name) = (old_name.clone(), new_name.clone());
                replacements.push(Replacement { old_name, new_name, old_address, new_address });
                self.verified_at = Some(now);
            }
        }
        replacements
    }

    /// Returns whether Sentinel or Cluster would promote the new replica and not the old one.
    pub(super) fn is_excluded_from_failover(&self, replacement: &Replacement) -> bool {
        self.failover_candidates.contains(&replacement.new_address)
            && !self.failover_candidates.contains(&replacement.old_address)
    }

    /// Stops waiting for the old replica, unless it has reconnected meanwhile.
    pub(super) fn apply_replacement(&mut self, replacement: &Replacement, now: Instant) {
        let Replacement { old_name, new_name, .. } = replacement;
        let [Some(old), Some(new)] = self.replicas.get_disjoint_mut([old_name, new_name]) else {
            return;
        };
        if old.missing_since.is_none() || new.joined_ms <= old.joined_ms {
            return;
        }
        // Each replica replaces one other.
        new.joined_ms = 0;
        if std::mem::take(&mut new.has_raised_peak) {
            self.peak_count = self.peak_count.saturating_sub(1);
        }
        self.replicas.remove(old_name);
        self.released_at.insert(old_name.clone(), now);
    }

    pub(super) fn count_expected(&self) -> usize {
        self.replicas.len().max(self.expected.map_or(0, |(count, _)| count))
    }

    pub(super) fn count_connected(&self) -> usize {
        self.replicas.values().filter(|replica| replica.missing_since.is_none()).count()
    }

    pub(super) fn get_required_copies(&self) -> Copies {
        let replica_count = match self.durability {
            Durability::Primary => 0,
            Durability::Replicas(count) => count.into(),
            Durability::AllReplicas | Durability::Disk => self.count_expected(),
        };
        Copies { replica_count, is_on_disk: self.durability == Durability::Disk }
    }

    pub(super) fn is_replica_missing(&self) -> bool {
        self.count_connected() < self.get_required_copies().replica_count
    }

    /// Returns whether the record has yet to be read from this process.
    pub(super) fn is_new(&self) -> bool {
        self.record_state == RecordState::Unread
    }

    /// Returns false for a server that has never had replicas, whose polls then need only INFO.
    pub(super) fn needs_record(&self) -> bool {
        match self.record_state {
            RecordState::Unread | RecordState::InUse => true,
            RecordState::Empty => !self.replicas.is_empty(),
            RecordState::Denied => false,
        }
    }

    pub(super) fn disable_record(&mut self) {
        self.record_state = RecordState::Denied;
    }

    /// Records that a WAIT returned too few replicas.
    pub(super) fn record_failed_wait(&mut self) {
        self.has_failed_wait = true;
    }

    pub fn needs_fast_poll(&self) -> bool {
        self.has_failed_wait || self.is_replica_missing()
    }

    pub fn get_warning(&self) -> Option<String> {
        if self.observed_at.is_none() || !self.is_replica_missing() {
            return self.describe_downgrade();
        }
        Some(format!(
            "Publishes wait: Redis at {} reaches {} of {} replicas.",
            self.primary_address,
            self.count_connected(),
            self.get_required_copies().replica_count
        ))
    }

    /// Returns the change since the last call, for the log.
    pub(super) fn take_durability_change(&mut self) -> Option<DurabilityChange> {
        let downgrade = self.describe_downgrade();
        if downgrade == self.logged_downgrade {
            return None;
        }
        self.logged_downgrade.clone_from(&downgrade);
        Some(downgrade.map_or(DurabilityChange::Restored, DurabilityChange::Downgraded))
    }

    fn describe_downgrade(&self) -> Option<String> {
        let awaits_all = matches!(self.durability, Durability::AllReplicas | Durability::Disk);
        let count = self.count_expected();
        (awaits_all && count < self.peak_count).then(|| {
            format!(
                "Durability is downgraded: Redis at {} confirms writes with {count} replicas, \
                 where there were {}.",
                self.primary_address, self.peak_count
            )
        })
    }
}

#[cfg(test)]
mod tests;
