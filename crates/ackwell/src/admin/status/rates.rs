use std::time::Duration;

use ackwell_store::operations::status::{Flow, GroupSnapshot, SAMPLE_INTERVAL, Sample};
use serde::Serialize;

/// If the first partition's sample is older, no worker or reclaimer is sampling.
const MAX_SAMPLE_AGE: Duration = Duration::from_secs(60);
/// A rate over a shorter time is mostly noise.
const MIN_WINDOW: Duration = Duration::from_secs(1);

/// Messages per second. Each retry counts as one more, in and out. A requeue counts as neither.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rates {
    /// Added to the group's backlog.
    pub arriving: f64,
    /// Completed, scheduled for a retry or dead-lettered.
    pub settling: f64,
}

impl Rates {
    const ZERO: Self = Self { arriving: 0.0, settling: 0.0 };

    pub(super) fn from_flows(earlier: Flow, later: Flow, elapsed: Duration) -> Option<Self> {
        let compute_rate = |difference: i128| difference.max(0) as f64 / elapsed.as_secs_f64();
        (!elapsed.is_zero()).then(|| Self {
            arriving: compute_rate(later.arrived - earlier.arrived),
            settling: compute_rate(later.settled - earlier.settled),
        })
    }

    /// Returns the sum of the partitions' rates, if the group is being sampled.
    pub(super) fn from_samples(partitions: &[GroupSnapshot]) -> Option<Self> {
        let first_partition = partitions.first()?;
        if get_age(first_partition, first_partition.get_latest_sample()?)? >= MAX_SAMPLE_AGE {
            return None;
        }
        let mut total = Self::ZERO;
        for partition in partitions {
            let rates = compute_partition_rates(partition)?;
            total.arriving += rates.arriving;
            total.settling += rates.settling;
        }
        Some(total)
    }
}

/// An idle partition is rarely sampled, so its samples may be absent or have any age.
fn compute_partition_rates(partition: &GroupSnapshot) -> Option<Rates> {
    let flow = partition.get_flow()?;
    let Some(latest) = partition.get_latest_sample() else { return Some(Rates::ZERO) };
    let earlier = partition.get_earlier_sample().unwrap_or(latest);
    let is_earlier_recent =
        get_age(partition, earlier).is_some_and(|age| age < 3 * SAMPLE_INTERVAL);
    let is_latest_too_recent = get_age(partition, latest).is_some_and(|age| age < MIN_WINDOW);
    let baseline = if is_earlier_recent || is_latest_too_recent { earlier } else { latest };
    if baseline.flow == flow {
        return Some(Rates::ZERO);
    }
    Rates::from_flows(baseline.flow, flow, get_age(partition, baseline)?)
}

/// Returns `None` if the clock has since stepped back.
fn get_age(partition: &GroupSnapshot, sample: Sample) -> Option<Duration> {
    partition.now_ms.checked_sub(sample.time_ms).map(Duration::from_millis)
}
