//! Checks that no concurrency limit was exceeded by workers that held their leases.

use std::ops::Range;

use crate::workload::{GLOBAL_CONCURRENCY, KEY_CONCURRENCY};
use crate::{FaultKind, Group, HandlerRun, History, SECOND_US};

/// Returns each run that started while its key, or its handler, was at its limit.
pub(crate) fn find_excess_runs(history: &History) -> Vec<HandlerRun> {
    let freezes = history.faults.iter().filter(|fault| fault.kind == FaultKind::FreezeWorker);
    let freezes = freezes.filter_map(|fault| Some((fault.worker_id?, fault.time.clone())));
    let pauses: Vec<_> = freezes.chain(history.stalls.iter().cloned()).collect();
    // A worker may have been paused between its check of the lease and the handler's start.
    let may_have_lost_lease = |run: &HandlerRun| {
        pauses.iter().any(|(worker, Range { start, end })| {
            *worker == run.worker
                && run.ended_at >= *start
                && run.started_at <= end + SECOND_US / 10
        })
    };
    let limited_runs = history.runs.iter().filter(|run| run.group == Group::FollowUps);
    let mut runs: Vec<_> = limited_runs.filter(|run| !may_have_lost_lease(run)).collect();
    runs.sort_unstable_by_key(|run| run.started_at);

    let (mut running, mut excess_runs) = (Vec::<&HandlerRun>::new(), Vec::new());
    for run in runs {
        running.retain(|other| other.ended_at > run.started_at);
        let has_same_key =
            |other: &&&HandlerRun| other.id.get_follow_up_key() == run.id.get_follow_up_key();
        if running.len() >= GLOBAL_CONCURRENCY
            || running.iter().filter(has_same_key).count() >= KEY_CONCURRENCY
        {
            excess_runs.push(*run);
        }
        running.push(run);
    }
    excess_runs
}
