//! From just before a publish, or from the end of its delay, to the start of its handler.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use statrs::statistics::{Data, OrderStatistics};
use tokio::task::JoinSet;
use tokio::time::interval;

use crate::backends::Publisher;
use crate::order::Order;
use crate::run::Run;
use crate::run_counter::RunCounter;
use crate::worker_pool::WorkerPool;

/// A backend that keeps times in whole milliseconds may be early by this much.
const ROUNDING: Duration = Duration::from_millis(1);

/// Seconds at p50 and p99, at 1,000 messages a second.
pub async fn measure_percentiles(run: Run) -> Result<[f64; 2]> {
    measure_paced(&run, run.connect_publisher().await?, Duration::from_millis(1)).await
}

pub async fn measure_p99(run: Run) -> Result<[f64; 1]> {
    let [_, p99] = measure_percentiles(run).await?;
    Ok([p99])
}

/// Seconds at p50 and p99, with a message in each `period`. The first tenth only warm up.
pub async fn measure_paced(
    run: &Run,
    publisher: Arc<dyn Publisher>,
    period: Duration,
) -> Result<[f64; 2]> {
    let counter = Arc::new(RunCounter::with_times(run.load));
    let mut pool = WorkerPool::start_idle(run, counter.clone()).await?;
    let (mut ticks, mut sends, mut due) = (interval(period), JoinSet::new(), Vec::new());
    for order in Order::many(&run.load) {
        ticks.tick().await;
        due.push(Instant::now() + run.load.delay.unwrap_or_default());
        // As a task, so that a slow publish cannot hold back the messages that would show it.
        let publisher = publisher.clone();
        sends.spawn(async move { publisher.publish(order).await });
    }
    sends.join_all().await.into_iter().collect::<Result<()>>()?;
    pool.wait_until_drained().await?;
    pool.stop_and_verify().await?;

    let mut waits = Vec::new();
    for (due, ran) in iter::zip(due, counter.times()).skip(run.load.messages / 10) {
        ensure!(ran + ROUNDING >= due, "a message ran {:?} early", due - ran);
        waits.push(ran.saturating_duration_since(due).as_secs_f64());
    }
    let mut waits = Data::new(waits);
    Ok([waits.percentile(50), waits.percentile(99)])
}
