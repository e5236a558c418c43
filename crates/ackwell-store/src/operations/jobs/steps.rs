//! What a run records: checkpoints, steps and children. Each write is durable and fenced.

use bytes::Bytes;

use super::{RunRef, decode_record};
use crate::format::disposition::FollowUpRecord;
use crate::format::job::{JobState, StepKind, StepRecord};
use crate::format::{GroupKeys, StreamKeys};
use crate::operations::settle::append_follow_ups;
use crate::script::{Script, script};
use crate::{Result, Store};

static SAVE_CHECKPOINT: Script = script!("jobs/save_checkpoint");
static BEGIN_STEP: Script = script!("jobs/begin_step");
static FINISH_STEP: Script = script!("jobs/finish_step");
static SPAWN_CHILDREN: Script = script!("jobs/spawn_children");
static READ_CHILDREN: Script = script!("jobs/read_children");
static READ_STEPS: Script = script!("jobs/read_steps");

/// What became of a run's write.
pub enum RunWrite<T = ()> {
    Done(T),
    /// The job has a later run, or has ended.
    Stale,
    /// The job would pass `MAX_STEP_COUNT` or `MAX_STEP_BYTES`.
    OverLimit,
}

pub struct BegunStep {
    pub record: StepRecord,
    pub read_at_ms: u64,
    /// The value or the error of a step that has ended, or a signal's value.
    pub value: Option<Bytes>,
}

pub enum StepResult {
    Value(Bytes),
    PermanentError(String),
}

pub struct SpawnRequest<'a> {
    pub step_name: &'a str,
    pub first_index: u64,
    /// The hash of all children up to the last of `records`.
    pub hash: String,
    pub is_last: bool,
    /// Each child as an encoded `AddressedMessage`.
    pub records: &'a [Bytes],
}

pub struct ChildResult {
    pub state: JobState,
    /// Its output or its error.
    pub value: Bytes,
}

pub struct ListedStep {
    pub name: String,
    pub record: StepRecord,
    pub error: Option<String>,
}

impl Store {
    /// Stores a checkpoint, unless the run has stored one with this or a higher `sequence`.
    pub async fn save_checkpoint(
        &self,
        keys: &GroupKeys,
        run: &RunRef,
        (sequence, checkpoint): (u64, &Bytes),
        follow_ups: &[FollowUpRecord],
    ) -> Result<RunWrite> {
        let command = run.append_to(SAVE_CHECKPOINT.call(keys.all())).arg(sequence);
        let command = command.with_transfer_bytes(checkpoint.len()).bytes(checkpoint.clone());
        let is_current = self.run(&append_follow_ups(command, follow_ups).durable()).await?;
        Ok(if is_current { RunWrite::Done(()) } else { RunWrite::Stale })
    }

    /// Returns a step's record, which it creates if needed. `argument` is the timeout in
    /// milliseconds of a sleep or a signal, or the `Family` of children in JSON.
    pub async fn begin_step(
        &self,
        keys: &GroupKeys,
        run: &RunRef,
        (step_name, kind): (&str, StepKind),
        argument: &str,
    ) -> Result<RunWrite<BegunStep>> {
        let command =
            run.append_to(BEGIN_STEP.call(keys.all())).arg(step_name).arg(kind).arg(argument);
        let reply: Option<(u64, Option<Bytes>, Option<Bytes>)> =
            self.run(&command.durable()).await?;
        Ok(match reply {
            None => RunWrite::Stale,
            Some((_, None, _)) => RunWrite::OverLimit,
            Some((read_at_ms, Some(record), value)) => {
                RunWrite::Done(BegunStep { record: decode_record(&record)?, read_at_ms, value })
            }
        })
    }

    pub async fn finish_step(
        &self,
        keys: &GroupKeys,
        run: &RunRef,
        (step_name, result): (&str, &StepResult),
        follow_ups: &[FollowUpRecord],
    ) -> Result<RunWrite> {
        let command = run.append_to(FINISH_STEP.call(keys.all())).arg(step_name);
        let command = match result {
            StepResult::Value(value) => command
                .static_arg("succeeded")
                .with_transfer_bytes(value.len())
                .bytes(value.clone()),
            StepResult::PermanentError(error) => command.static_arg("failed").arg(error),
        };
        let reply: Option<u64> =
            self.run(&append_follow_ups(command, follow_ups).durable()).await?;
        Ok(match reply {
            None => RunWrite::Stale,
            Some(0) => RunWrite::OverLimit,
            Some(_) => RunWrite::Done(()),
        })
    }

    pub async fn spawn_children(
        &self,
        keys: &GroupKeys,
        run: &RunRef,
        request: &SpawnRequest<'_>,
    ) -> Result<RunWrite> {
        let mut command = run
            .append_to(SPAWN_CHILDREN.call(keys.all()))
            .arg(request.step_name)
            .arg(request.first_index)
            .arg(&request.hash)
            .arg(u8::from(request.is_last));
        for record in request.records {
            command = command.with_transfer_bytes(record.len()).bytes(record.clone());
        }
        let is_current = self.run(&command.durable()).await?;
        Ok(if is_current { RunWrite::Done(()) } else { RunWrite::Stale })
    }

    /// Returns the results of some children from `first_index` on. One that is gone is `None`.
    pub async fn read_children(
        &self,
        partition: &StreamKeys,
        generation: u64,
        step: &StepRecord,
        first_index: u64,
    ) -> Result<Vec<Option<ChildResult>>> {
        let command = READ_CHILDREN.call(partition.all()).args([
            generation,
            step.index,
            first_index,
            step.child_count,
        ]);
        let page: Vec<Option<(String, Bytes)>> = self.run(&command).await?;
        let to_result = |(state, value): (String, Bytes)| {
            let state = match state.as_str() {
                "succeeded" => JobState::Succeeded,
                "failed" => JobState::Failed,
                _ => JobState::Cancelled,
            };
            ChildResult { state, value }
        };
        Ok(page.into_iter().map(|child| child.map(to_result)).collect())
    }

    /// Returns a generation's steps, in the order in which they first started.
    pub async fn list_steps(
        &self,
        partition: &StreamKeys,
        generation: u64,
    ) -> Result<Vec<ListedStep>> {
        let mut steps: Vec<ListedStep> = Vec::new();
        loop {
            let after_name = steps.last().map_or("", |step| &step.name);
            let command = READ_STEPS.call(partition.all()).arg(generation).arg(after_name);
            let page: Vec<(Bytes, String, Option<String>)> = self.run(&command).await?;
            if page.is_empty() {
                steps.sort_by_key(|step| step.record.index);
                return Ok(steps);
            }
            for (record, name, error) in page {
                steps.push(ListedStep { name, record: decode_record(&record)?, error });
            }
        }
    }
}
