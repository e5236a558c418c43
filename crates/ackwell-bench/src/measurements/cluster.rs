//! The distribution of CPU time over a cluster's primaries.

use std::iter;

use anyhow::Result;
use statrs::statistics::Statistics;

use super::drain;
use crate::run::Run;

/// For publishing and draining: the CPU seconds for each message of all primaries together and of
/// the busiest, and how far from their mean any primary's CPU time is.
pub async fn measure_cpu(run: Run) -> Result<[f64; 3]> {
    let before = run.inspector.cpu_seconds().await?;
    drain::measure_publish_and_drain(run.clone()).await?;
    let spent: Vec<f64> = iter::zip(run.inspector.cpu_seconds().await?, before)
        .map(|(after, before)| (after - before) / run.load.messages as f64)
        .collect();
    let mean = spent.iter().mean();
    let spread = spent.iter().map(|node| node / mean - 1.0).abs_max();
    Ok([spent.iter().sum(), spent.iter().abs_max(), spread])
}
