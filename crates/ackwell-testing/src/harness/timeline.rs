//! Reads and shifts the due times of every stream and group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ackwell::{Client, Result};
use ackwell_store::format::{GroupKeys, Scope};
use ackwell_store::operations::harness::{Activity, TypeReport};

/// A stream's name and a group's name.
type GroupId = (String, String);

pub(super) struct Timeline {
    client: Client,
    /// The types that the harness's workers handle. Redis also lists those of stopped workers.
    handled_types: BTreeMap<GroupId, BTreeSet<String>>,
}

impl Timeline {
    pub fn new(client: Client) -> Self {
        Self { client, handled_types: BTreeMap::new() }
    }

    /// Returns the combined activity of the groups that have a worker.
    pub async fn get_activity(&self) -> Result<Activity> {
        let mut total = Activity::default();
        let mut probe_delays = BTreeMap::new();
        for scope in self.list_scopes().await? {
            let Scope::Group(keys) = &scope else { continue };
            let handled_types = self.get_handled_types(&scope);
            let mut activity = self.client.store().get_activity(keys, handled_types).await?;
            if keys.stream().index() == 0 {
                probe_delays.insert(get_group_id(keys), self.get_probe_delay(keys).await?);
            }
            if let Some(Some(delay)) = probe_delays.get(&get_group_id(keys))
                && activity.is_busy
            {
                activity = Activity { is_busy: false, next_due: Some(*delay), ..activity };
            }
            total.is_busy |= activity.is_busy;
            total.added_count += activity.added_count;
            total.next_due = total.next_due.into_iter().chain(activity.next_due).min();
        }
        Ok(total)
    }

    /// Returns the time until the next probe, if every handler of the group waits for one. Its due
    /// messages are then no work. `keys` are those of its first partition.
    async fn get_probe_delay(&self, keys: &GroupKeys) -> Result<Option<Duration>> {
        let store = self.client.store();
        let mut delays = Vec::new();
        for (_, handler) in store.list_handlers(keys).await? {
            let scope = handler.get_scope(self.client.namespace(), keys.group())?;
            let snapshot = store.read_handler_flow(&scope, &[]).await?;
            match snapshot.state.probe_at {
                Some(probe_at) if probe_at > snapshot.now_ms && snapshot.call_count == 0 => {
                    delays.push(Duration::from_millis(probe_at - snapshot.now_ms));
                }
                _ => return Ok(None),
            }
        }
        Ok(delays.into_iter().min())
    }

    /// Moves every stored time back by `shift`.
    pub async fn shift_times(&self, shift: Duration) -> Result<()> {
        let store = self.client.store();
        let scopes = self.list_scopes().await?;
        // Steps come first, so that a job whose timer is due finds its wait over.
        for scope in &scopes {
            if let Scope::Stream(keys) = scope {
                store.shift_job_times(keys, shift).await?;
            }
        }
        for scope in &scopes {
            store.shift_times(scope, shift, self.get_handled_types(scope)).await?;
        }
        // Workers are woken last, since the times that they then write must not be shifted.
        for scope in &scopes {
            if let Scope::Stream(keys) = scope {
                store.wake_workers(keys).await?;
            }
        }
        Ok(())
    }

    pub async fn list_type_reports(&self) -> Result<Vec<(GroupId, TypeReport)>> {
        let mut reports = Vec::new();
        for scope in self.list_scopes().await? {
            let Scope::Group(keys) = &scope else { continue };
            for report in self.client.store().list_type_reports(keys).await? {
                reports.push((get_group_id(keys), report));
            }
        }
        Ok(reports)
    }

    /// Records as handled the types that have been reported since `earlier_reports` were listed.
    pub async fn record_handled_types(
        &mut self,
        earlier_reports: &[(GroupId, TypeReport)],
    ) -> Result<()> {
        let reports = self.list_type_reports().await?;
        for (group_id, report) in reports.into_iter().filter(|row| !earlier_reports.contains(row)) {
            self.handled_types.entry(group_id).or_default().insert(report.type_name);
        }
        Ok(())
    }

    fn get_handled_types(&self, scope: &Scope) -> &BTreeSet<String> {
        static EMPTY: BTreeSet<String> = BTreeSet::new();
        match scope {
            Scope::Group(keys) => self.handled_types.get(&get_group_id(keys)).unwrap_or(&EMPTY),
            Scope::Stream(_) => &EMPTY,
        }
    }

    async fn list_scopes(&self) -> Result<Vec<Scope>> {
        let store = self.client.store();
        let namespace = self.client.namespace();
        let mut scopes = Vec::new();
        for stream in store.list_streams(namespace).await? {
            for keys in store.list_partitions(namespace, &stream).await? {
                scopes.extend(store.list_joined_groups(&keys).await?.into_iter().map(Scope::Group));
                scopes.push(Scope::Stream(keys));
            }
        }
        Ok(scopes)
    }
}

fn get_group_id(keys: &GroupKeys) -> GroupId {
    (keys.stream().get_unpartitioned().name().to_owned(), keys.group().to_owned())
}
