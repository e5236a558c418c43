use std::io;
use std::time::Duration;

use ackwell::prelude::*;
use futures::TryStreamExt;

use super::WorkflowEventKind::{self, *};
use super::{Part, Workflow, WorkflowEvent, WorkflowOutput};
use crate::MessageId;
use crate::event_log::{EventLog, Record, get_time_us};
use crate::worker::LEASE;

/// Producers send their signals after about this long, so that some race it.
pub(super) const SIGNAL_TIMEOUT: Duration = Duration::from_millis(200);

pub(crate) fn add_workflow_handlers(worker: Worker, event_log: &EventLog) -> Worker {
    worker.handler_with(Workflows(event_log.clone()), |settings| settings.lease(LEASE))
}

impl EventLog {
    pub(super) fn record_workflow(&self, id: MessageId, kind: WorkflowEventKind) -> io::Result<()> {
        self.append(&Record::Workflow(WorkflowEvent { id, time: get_time_us(), kind }))
    }
}

#[derive(Handler)]
#[handler(job = Workflow, job = Part, group = "workflows", backoff = "50ms")]
struct Workflows(EventLog);

impl HandleJob<Workflow> for Workflows {
    async fn handle_job(&self, Workflow(id): Workflow, cx: &JobContext) -> Outcome<WorkflowOutput> {
        let record = |kind| self.0.record_workflow(id, kind);
        let started_at = get_time_us();
        let checkpoint: Option<u64> = cx.get_checkpoint()?;
        let next_checkpoint = checkpoint.unwrap_or(0) + 1;
        cx.save_checkpoint(&next_checkpoint).await?;
        // Only now is it certain that this run was the latest when it read the checkpoint.
        record(CheckpointRead(checkpoint, started_at))?;
        record(CheckpointSaved(next_checkpoint))?;

        let called_at = get_time_us();
        let step = async {
            record(StepRan(called_at))?;
            Ok(fastrand::u64(..))
        };
        let step_value = cx.run_step("step", step).await?;
        record(StepReturned(step_value))?;
        let signal: Option<()> = cx.wait_for_signal("signal", SIGNAL_TIMEOUT).await?;

        let parts = (0..id.get_child_count()).map(|index| Part { workflow: id, index });
        let children = cx.run_children("parts", parts).await?;
        let outputs: Vec<u32> = children.read_outputs().try_collect().await?;
        let output = WorkflowOutput {
            step_value,
            has_signal: signal.is_some(),
            succeeded_count: children.succeeded_count(),
            failed_count: children.failed_count(),
            output_sum: outputs.iter().sum(),
        };
        record(Resumed(output))?;
        Ok(output)
    }
}

impl HandleJob<Part> for Workflows {
    async fn handle_job(&self, Part { workflow, index }: Part, cx: &JobContext) -> Outcome<u32> {
        if index == 4 && cx.attempt() == 1 {
            return Err("planned".into());
        }
        self.0.record_workflow(workflow, ChildRan(index))?;
        if workflow.has_failing_child(index) {
            Err(Failure::permanent("planned"))
        } else {
            Ok(index)
        }
    }
}
