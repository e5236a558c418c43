//! Runs producer and worker processes under a seeded schedule of faults, and checks the recorded
//! history.

mod check;
mod deployment;
mod event_log;
mod fault;
mod history;
mod limits;
mod process_set;
mod producer;
mod progress;
mod report;
mod scenario;
mod worker;
mod workflows;
mod workload;

pub use check::{CheckResult, check_history};
pub use deployment::Layout;
pub use event_log::{HandlerRun, SECOND_US};
pub use fault::{Fault, FaultKind};
pub use history::History;
pub use process_set::Role;
pub use report::format_report;
pub use scenario::{RunConfig, run_scenarios};
pub use workflows::{
    Violation, WorkflowEvent, WorkflowEventKind, WorkflowOutput, WorkflowResult, WorkflowViolation,
};
pub use workload::{Group, MessageId};
