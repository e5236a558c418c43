//! Applies a partition's job outbox: children's results, and parents' cancellations. Each command
//! is safe to apply twice, so any number of relays may race.

use std::collections::BTreeMap;
use std::time::Duration;

use ackwell_store::Store;
use ackwell_store::format::job::{Family, ParentRef};
use ackwell_store::format::{EntryId, StreamKeys};
use ackwell_store::operations::jobs::{ChildReport, JobCommand};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;

use crate::runtime::{NextStep, Service, Signal, SignalReceiver};
use crate::{Client, Result};

/// How long a client relays for its own change. Workers apply what is left.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// Applies the commands that a client's change has queued, since no worker may be running.
pub async fn flush_job_commands(client: &Client, partition: &StreamKeys) {
    let relay = Relay { store: client.store(), namespace: client.namespace() };
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, relay.relay_all(partition)).await;
}

struct Relay<'a> {
    store: &'a Store,
    namespace: Option<&'a str>,
}

impl Relay<'_> {
    /// Empties the outbox, apart from commands whose destination fails.
    async fn relay_all(&self, partition: &StreamKeys) -> Result<()> {
        let (mut applied_ids, mut after_id) = (Vec::new(), EntryId::default());
        let mut result = Ok(());
        loop {
            let page = self.store.advance_job_outbox(partition, &applied_ids, after_id).await?;
            let Some((last_id, _)) = page.last() else { return result };
            after_id = *last_id;
            applied_ids.clear();

            let mut reports = BTreeMap::<Bytes, (Vec<EntryId>, Vec<ChildReport>)>::new();
            let mut tasks = Vec::new();
            for (id, command) in page {
                match command {
                    Some(JobCommand::Report { parent, report }) => {
                        let (ids, batch) = reports.entry(parent).or_default();
                        ids.push(id);
                        batch.push(report);
                    }
                    Some(JobCommand::Cancel(family)) => {
                        tasks.push(
                            async move { (vec![id], self.cancel_family(&family).await) }.boxed(),
                        );
                    }
                    None => {
                        tracing::error!(stream = partition.name(), %id, "dropped a job command that does not decode");
                        applied_ids.push(id);
                    }
                }
            }
            for (parent, (ids, batch)) in reports {
                tasks.push(
                    async move { (ids, self.record_children(&parent, &batch).await) }.boxed(),
                );
            }
            for (ids, outcome) in join_all(tasks).await {
                match outcome {
                    Ok(()) => applied_ids.extend(ids),
                    Err(error) => result = Err(error),
                }
            }
        }
    }

    async fn record_children(&self, parent_json: &[u8], reports: &[ChildReport]) -> Result<()> {
        let Ok(parent) = serde_json::from_slice::<ParentRef>(parent_json) else {
            tracing::error!("dropped children's results: their parent's address does not decode");
            return Ok(());
        };
        let keys = parent.to.keys(self.namespace, parent.partition)?.group(&parent.group)?;
        self.store.record_children(&keys, &parent, reports).await
    }

    async fn cancel_family(&self, family: &Family) -> Result<()> {
        for index in 0..family.to.partitions {
            self.store.cancel_family(&family.to.keys(self.namespace, index)?, family).await?;
        }
        Ok(())
    }
}

/// A worker's relay of one partition's job outbox.
pub struct JobRelay {
    store: Store,
    namespace: Option<String>,
    partition: StreamKeys,
    commands: SignalReceiver,
    has_work: bool,
}

impl JobRelay {
    /// Returns a relay that runs whenever `commands` is sent.
    pub fn new(
        store: Store,
        namespace: Option<&str>,
        partition: StreamKeys,
        commands: &Signal,
    ) -> Self {
        let namespace = namespace.map(String::from);
        Self { store, namespace, partition, commands: commands.subscribe(), has_work: false }
    }
}

impl Service for JobRelay {
    const NAME: &'static str = "relaying between parent and child jobs";

    async fn run_step(&mut self) -> Result<NextStep> {
        if self.has_work {
            let relay = Relay { store: &self.store, namespace: self.namespace.as_deref() };
            relay.relay_all(&self.partition).await?;
            self.has_work = false;
        }
        Ok(NextStep::IDLE)
    }

    async fn wait_for_signal(&mut self) {
        self.commands.wait().await;
        self.has_work = true;
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
