//! Compares each workflow's record with what ran.

use std::collections::BTreeMap;

use super::WorkflowEventKind::*;
use super::{WorkflowEvent, WorkflowOutput, WorkflowResult};
use crate::{History, MessageId, SECOND_US};

/// A workflow, and a guarantee that it broke.
pub type WorkflowViolation = (MessageId, Violation);

/// A broken guarantee of jobs or workflows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Violation {
    /// It has no record, did not end, failed, or was cancelled with no call of `cancel`.
    WrongEnd,
    /// Its record has an output that no run returned, or a waiter saw another result.
    InaccurateRecord,
    /// A run read an older checkpoint than one that was confirmed before it began.
    LostCheckpoint,
    /// Its step ran after it was recorded, or returned two values.
    RepeatedStep,
    /// `send_signal` and the workflow disagree on whether the signal came in time.
    LostSignal,
    /// It resumed before a child had run, or with wrong counts or outputs.
    Miscount,
    /// It resumed twice, and no fault or stall explains that.
    DoubleResume,
}

pub(crate) fn check_workflows(history: &History) -> Vec<WorkflowViolation> {
    let mut events_by_id = BTreeMap::<_, Vec<_>>::new();
    for event in &history.workflow_events {
        events_by_id.entry(event.id).or_default().push(event);
    }
    let mut violations = Vec::new();
    for (id, mut events) in events_by_id {
        events.sort_by_key(|event| event.time);
        let result = history.workflow_results.get(&id);
        let checks = [
            (Violation::WrongEnd, has_expected_end(id, result)),
            (Violation::InaccurateRecord, result.is_none_or(|result| is_accurate(result, &events))),
            (Violation::LostCheckpoint, keeps_checkpoints(&events)),
            (Violation::RepeatedStep, records_step_once(&events)),
            (Violation::LostSignal, agrees_on_signal(&events)),
            (Violation::Miscount, counts_children(id, &events)),
            (Violation::DoubleResume, resumes_once(history, &events)),
        ];
        violations.extend(checks.iter().filter(|(_, holds)| !holds).map(|(kind, _)| (id, *kind)));
    }
    violations
}

fn list_resumes(events: &[&WorkflowEvent]) -> Vec<(u64, WorkflowOutput)> {
    let to_resume = |event: &&WorkflowEvent| match event.kind {
        Resumed(output) => Some((event.time, output)),
        _ => None,
    };
    events.iter().filter_map(to_resume).collect()
}

/// One whose publish was not confirmed has no result.
fn has_expected_end(id: MessageId, result: Option<&WorkflowResult>) -> bool {
    match result {
        None | Some(WorkflowResult::Succeeded(_)) => true,
        Some(WorkflowResult::Cancelled) => id.is_cancelled(),
        Some(WorkflowResult::Failed(_)) => false,
    }
}

fn is_accurate(result: &WorkflowResult, events: &[&WorkflowEvent]) -> bool {
    let was_returned = match result {
        WorkflowResult::Succeeded(output) => {
            events.iter().any(|event| event.kind == Resumed(*output))
        }
        _ => true,
    };
    was_returned
        && !events.iter().any(|event| matches!(&event.kind, WaitEnded(seen) if seen != result))
}

fn keeps_checkpoints(events: &[&WorkflowEvent]) -> bool {
    events.iter().all(|event| {
        let CheckpointRead(checkpoint, started_at) = event.kind else { return true };
        let mut earlier_events = events.iter().filter(|earlier| earlier.time < started_at);
        !earlier_events.any(
            |earlier| matches!(earlier.kind, CheckpointSaved(saved) if Some(saved) > checkpoint),
        )
    })
}

fn records_step_once(events: &[&WorkflowEvent]) -> bool {
    let first_return = events.iter().find_map(|event| match event.kind {
        StepReturned(value) => Some((event.time, value)),
        _ => None,
    });
    let Some((returned_at, first_value)) = first_return else { return true };
    events.iter().all(|event| match event.kind {
        StepReturned(value) => value == first_value,
        StepRan(called_at) => called_at < returned_at,
        _ => true,
    })
}

fn agrees_on_signal(events: &[&WorkflowEvent]) -> bool {
    let resumes = list_resumes(events);
    let is_consistent = resumes.windows(2).all(|pair| pair[0].1.has_signal == pair[1].1.has_signal);
    let Some((_, output)) = resumes.first() else { return true };
    is_consistent && !events.iter().any(|event| event.kind == SignalSent(!output.has_signal))
}

fn counts_children(id: MessageId, events: &[&WorkflowEvent]) -> bool {
    let indexes = 0..id.get_child_count();
    let succeeded: Vec<_> = indexes.clone().filter(|index| !id.has_failing_child(*index)).collect();
    let failed_count = indexes.len() - succeeded.len();
    let expected = (succeeded.len() as u64, failed_count as u64, succeeded.iter().sum());
    list_resumes(events).into_iter().all(|(resumed_at, output)| {
        let has_run = |index| {
            events.iter().any(|event| event.kind == ChildRan(index) && event.time <= resumed_at)
        };
        (output.succeeded_count, output.failed_count, output.output_sum) == expected
            && indexes.clone().all(has_run)
    })
}

/// The run that resumes is repeated, as any other is, if a fault keeps its output from being stored.
fn resumes_once(history: &History, events: &[&WorkflowEvent]) -> bool {
    list_resumes(events).windows(2).all(|pair| {
        let (first_time, second_time) = (pair[0].0, pair[1].0);
        let is_in_fault = history.faults.iter().any(|fault| {
            fault.kind.may_repeat_work() && fault.get_affected_range().contains(&first_time)
        });
        let is_in_stall = history.stalls.iter().any(|(_, stall)| {
            stall.start <= second_time && first_time.saturating_sub(SECOND_US) <= stall.end
        });
        is_in_fault || is_in_stall
    })
}
