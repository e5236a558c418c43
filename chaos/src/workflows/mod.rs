//! Jobs with a checkpoint, a step, a signal and children, some of which are cancelled.

mod check;
mod handlers;
mod producer;

use ackwell::Message;
use serde::{Deserialize, Serialize};

pub(crate) use self::check::check_workflows;
pub use self::check::{Violation, WorkflowViolation};
pub(crate) use self::handlers::add_workflow_handlers;
pub(crate) use self::producer::{read_results, run_workflow_producer};
use crate::MessageId;

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "workflows", name = "workflow", output = WorkflowOutput, partitions = 2)]
struct Workflow(MessageId);

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "parts", name = "part", output = u32, partitions = 3, job_retention = "10m")]
struct Part {
    workflow: MessageId,
    index: u32,
}

impl MessageId {
    fn format_job_id(self) -> String {
        format!("{}-{}", self.0, self.1)
    }

    fn get_child_count(self) -> u32 {
        self.1 % 7
    }

    fn has_failing_child(self, index: u32) -> bool {
        index == 2 && self.1.is_multiple_of(2)
    }

    fn is_cancelled(self) -> bool {
        self.1 % 10 == 9
    }
}

/// What a workflow's last run saw.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkflowOutput {
    /// The random value of its step.
    pub step_value: u64,
    /// Whether it got its signal before the timeout.
    pub has_signal: bool,
    /// The children that succeeded.
    pub succeeded_count: u64,
    /// The children that failed.
    pub failed_count: u64,
    /// The sum of the children's outputs, each of which is its index.
    pub output_sum: u32,
}

/// How a wait for a workflow ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WorkflowResult {
    /// With its output.
    Succeeded(WorkflowOutput),
    /// With its cancellation.
    Cancelled,
    /// With any other error.
    Failed(String),
}

/// One event of one workflow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkflowEvent {
    /// The workflow.
    pub id: MessageId,
    /// When it was recorded.
    pub time: u64,
    /// What happened.
    pub kind: WorkflowEventKind,
}

/// What happened to a workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WorkflowEventKind {
    /// Its publish was confirmed.
    Published,
    /// `send_signal` returned this.
    SignalSent(bool),
    /// A run has read the checkpoint. It had begun by the given time.
    CheckpointRead(Option<u64>, u64),
    /// `save_checkpoint` confirmed this value, which is higher than the one that its run had read.
    CheckpointSaved(u64),
    /// Its step ran, in a call of `run_step` that began at the given time.
    StepRan(u64),
    /// `run_step` returned this value.
    StepReturned(u64),
    /// The child with this index returned.
    ChildRan(u32),
    /// `run_children` returned, and the run is about to return this output.
    Resumed(WorkflowOutput),
    /// A wait for its output ended.
    WaitEnded(WorkflowResult),
}
