//! Checks a history against the delivery guarantees.

use std::ops::Range;

use crate::workflows::{WorkflowViolation, check_workflows};
use crate::{Fault, FaultKind, Group, HandlerRun, History, MessageId};

/// The counts and violations in one history.
#[derive(Debug, Default)]
pub struct CheckResult {
    /// Messages whose publish returned `Ok`.
    pub confirmed_count: u64,
    /// Messages whose publish returned an error.
    pub unconfirmed_count: u64,
    /// Tasks that are dead letters, over all groups.
    pub dead_letter_count: usize,
    /// Confirmed messages that a group neither handled nor kept as a dead letter.
    pub lost: Vec<(Group, MessageId)>,
    /// Undeliverable follow-ups that were kept as dead letters, over all groups.
    pub undeliverable_count: usize,
    /// Undeliverable follow-ups of confirmed messages that were not kept as dead letters.
    pub lost_undeliverable: Vec<(Group, MessageId)>,
    /// Ordered runs that started after a later message of their key, or overlapped another run of
    /// it.
    pub out_of_order: Vec<HandlerRun>,
    /// Runs that started while their key, or their handler, was at its concurrency limit.
    pub over_limit: Vec<HandlerRun>,
    /// Workflows whose publish returned `Ok`.
    pub workflow_count: usize,
    /// The guarantees of jobs and workflows that were broken.
    pub workflow_violations: Vec<WorkflowViolation>,
    /// Repeats that no fault or stall explains.
    pub unexplained_repeats: Vec<HandlerRun>,
    /// Repeats near an interval in which a worker got no CPU time or no reply from Redis.
    pub stall_repeat_count: usize,
    /// Ordered runs that were in progress when their process froze. The order check excludes them.
    pub frozen_run_count: usize,
    /// The effect of each fault, in the order of `History::faults`.
    pub effects: Vec<FaultEffect>,
    /// The error that aborted the run, if any.
    pub failure: Option<String>,
}

#[derive(Debug)]
pub struct FaultEffect {
    pub kind: FaultKind,
    pub repeat_count: usize,
    /// The longest time from a call of publish until every group had handled the message.
    pub max_delay_us: u64,
}

impl CheckResult {
    /// Returns whether the run completed with no violation.
    pub fn is_clean(&self) -> bool {
        let violations = self.lost.len()
            + self.lost_undeliverable.len()
            + self.out_of_order.len()
            + self.workflow_violations.len()
            + self.over_limit.len()
            + self.unexplained_repeats.len();
        violations == 0 && self.failure.is_none()
    }
}

/// Checks for loss, order, limits and repeats.
pub fn check_history(mut history: History) -> CheckResult {
    let effect = |fault: &Fault| FaultEffect { kind: fault.kind, repeat_count: 0, max_delay_us: 0 };
    let mut result = CheckResult {
        dead_letter_count: history.dead_letters.len(),
        undeliverable_count: history.undeliverable_follow_ups.len(),
        lost_undeliverable: history.list_lost_undeliverable(),
        over_limit: crate::limits::find_excess_runs(&history),
        workflow_count: history.workflow_results.len(),
        workflow_violations: check_workflows(&history),
        effects: history.faults.iter().map(effect).collect(),
        failure: history.failure.take(),
        ..CheckResult::default()
    };
    check_order(&history, &mut result);
    history.runs.retain(|run| run.succeeded);
    history.runs.sort_unstable_by_key(|run| (run.group, run.id, run.started_at));
    check_loss(&history, &mut result);
    check_repeats(&history, &mut result);
    result
}

fn check_loss(history: &History, result: &mut CheckResult) {
    for batch in &history.batches {
        if !batch.is_confirmed {
            result.unconfirmed_count += batch.sequence_numbers.len() as u64;
            continue;
        }
        result.confirmed_count += batch.sequence_numbers.len() as u64;
        let mut handled_at = batch.sent_at;
        for group in Group::ALL {
            let ids =
                batch.sequence_numbers.clone().map(|number| MessageId(batch.producer, number));
            for id in ids.filter(|&id| group.must_handle(id)) {
                let first = history.runs.partition_point(|run| (run.group, run.id) < (group, id));
                match history.runs.get(first).filter(|run| (run.group, run.id) == (group, id)) {
                    Some(run) => handled_at = handled_at.max(run.ended_at),
                    None if history.dead_letters.contains(&(group, id)) => {}
                    None => result.lost.push((group, id)),
                }
            }
        }
        let overlaps = |fault: &Fault| {
            (fault.get_affected_range().start..fault.time.end).contains(&batch.sent_at)
        };
        if let Some(index) = history.faults.iter().position(overlaps) {
            let max_delay_us = &mut result.effects[index].max_delay_us;
            *max_delay_us = (handled_at - batch.sent_at).max(*max_delay_us);
        }
    }
}

/// Failed runs count too: a retry must come before the key's next message.
fn check_order(history: &History, result: &mut CheckResult) {
    let ordered = history.runs.iter().filter(|run| run.group == Group::Ordered);
    let mut runs: Vec<_> = ordered.collect();
    for fault in history.faults.iter().filter(|fault| fault.kind == FaultKind::FreezeWorker) {
        let (before, middle) = (runs.len(), fault.time.start.midpoint(fault.time.end));
        let is_on_frozen_worker = |run: &HandlerRun| Some(run.worker) == fault.worker_id;
        // The worker's only handler thread may have frozen between its lease check and the
        // handler's start.
        let first_resumed_run =
            history.runs.iter().find(|run| is_on_frozen_worker(run) && run.ended_at > middle);
        let was_running = |run: &HandlerRun| {
            (run.started_at..run.ended_at).contains(&middle)
                || first_resumed_run
                    .is_some_and(|first_resumed_run| std::ptr::eq(first_resumed_run, run))
        };
        runs.retain(|run| !(is_on_frozen_worker(run) && was_running(run)));
        result.frozen_run_count += before - runs.len();
    }
    runs.sort_unstable_by_key(|run| (run.id.key(), run.started_at, run.id));
    for key_runs in runs.chunk_by(|a, b| a.id.key() == b.id.key()) {
        let (mut latest, mut busy_until) = (key_runs[0].id, 0);
        for &run in key_runs {
            if run.id < latest || run.started_at < busy_until {
                result.out_of_order.push(*run);
            }
            (latest, busy_until) = (latest.max(run.id), busy_until.max(run.ended_at));
        }
    }
}

/// A fault explains a repeat if it overlaps the earlier run, and affects a worker that ran either.
fn check_repeats(history: &History, result: &mut CheckResult) {
    let overlaps = |a: &Range<u64>, b: &Range<u64>| a.start <= b.end && b.start <= a.end;
    let is_planned = |worker: u32, time: &Range<u64>| {
        history
            .faults
            .iter()
            .any(|fault| fault.worker_id == Some(worker) && overlaps(&fault.time, time))
    };
    let mut stalls = history.stalls.clone();
    stalls.retain(|(worker, time)| !is_planned(*worker, time));

    for pair in history.runs.windows(2) {
        let (earlier, repeat) = (pair[0], pair[1]);
        if (earlier.group, earlier.id) != (repeat.group, repeat.id) {
            continue;
        }
        let is_involved = |worker| worker == earlier.worker || worker == repeat.worker;
        let explains = |fault: &Fault| {
            fault.kind.may_repeat_work()
                && overlaps(&fault.get_affected_range(), &(earlier.started_at..earlier.ended_at))
                && fault.worker_id.is_none_or(is_involved)
        };
        let around = earlier.started_at.saturating_sub(crate::SECOND_US)..repeat.ended_at;
        if let Some(index) = history.faults.iter().position(explains) {
            result.effects[index].repeat_count += 1;
        } else if stalls
            .iter()
            .any(|(worker, time)| is_involved(*worker) && overlaps(time, &around))
        {
            result.stall_repeat_count += 1;
        } else {
            result.unexplained_repeats.push(repeat);
        }
    }
}
