//! A job changes its parent or its children through its partition's job outbox: they may be in
//! another Cluster slot, which the same script could not reach.

use bytes::Bytes;

use super::JobTarget;
use crate::format::job::{Family, ParentRef, format_job_name, parse_child_index};
use crate::format::{EntryId, GroupKeys, StreamKeys};
use crate::script::{Script, script};
use crate::{Result, Store};

static ADVANCE_OUTBOX: Script = script!("jobs/advance_outbox");
static RECORD_CHILDREN: Script = script!("jobs/record_children");
static CANCEL_FAMILY: Script = script!("jobs/cancel_family");

pub enum JobCommand {
    /// `parent` is a [`ParentRef`] in JSON, which is the same for all children of one step.
    Report {
        parent: Bytes,
        report: ChildReport,
    },
    Cancel(Family),
}

/// A child has ended, or has been replayed.
pub struct ChildReport {
    index: u64,
    revision: Bytes,
    state: Bytes,
    value: Bytes,
}

fn parse_command(fields: &[Bytes]) -> Option<JobCommand> {
    match fields {
        [_, family] => serde_json::from_slice(family).ok().map(JobCommand::Cancel),
        [_, parent, _, child, _, revision, _, state, _, value] => {
            let report = ChildReport {
                index: parse_child_index(std::str::from_utf8(child).ok()?)?,
                revision: revision.clone(),
                state: state.clone(),
                value: value.clone(),
            };
            Some(JobCommand::Report { parent: parent.clone(), report })
        }
        _ => None,
    }
}

impl Store {
    /// Removes `applied_ids`, and reads the page after `after_id`. A command that does not decode
    /// is `None`.
    pub async fn advance_job_outbox(
        &self,
        partition: &StreamKeys,
        applied_ids: &[EntryId],
        after_id: EntryId,
    ) -> Result<Vec<(EntryId, Option<JobCommand>)>> {
        let command = ADVANCE_OUTBOX.call(partition.all()).arg(after_id).args(applied_ids);
        // A parent must not see a result that a failover could take back.
        let entries: Vec<(EntryId, Vec<Bytes>)> = self.run(&command.durable()).await?;
        Ok(entries.into_iter().map(|(id, fields)| (id, parse_command(&fields))).collect())
    }

    /// Durably records children's results in `parent`, whose group has `keys`.
    pub async fn record_children(
        &self,
        keys: &GroupKeys,
        parent: &ParentRef,
        reports: &[ChildReport],
    ) -> Result<()> {
        let mut command = RECORD_CHILDREN
            .call(keys.all())
            .arg(&parent.name)
            .arg(parent.generation)
            .arg(&parent.step);
        for ChildReport { index, revision, state, value } in reports {
            command = command.arg(index).bytes(revision.clone()).bytes(state.clone());
            command = command.with_transfer_bytes(value.len()).bytes(value.clone());
        }
        self.run(&command.durable()).await
    }

    /// Durably cancels the unfinished children that `family` has in one partition.
    pub async fn cancel_family(&self, partition: &StreamKeys, family: &Family) -> Result<()> {
        let prefix = format_job_name(&family.type_name, &family.id_prefix);
        let target = JobTarget { partition, name: &prefix };
        while self.change_job(&CANCEL_FAMILY, target, |command| command).await? {}
        Ok(())
    }
}
