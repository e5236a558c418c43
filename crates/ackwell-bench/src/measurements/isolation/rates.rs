//! Rate limits with a backlog.

use std::time::{Duration, Instant};

use ackwell::prelude::*;
use anyhow::{Context as _, Result};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::fixture::{
    Behavior, Measured, Probe, ProbeHandler, RunningWorker, StartLog, get_seconds_between,
    publish_many,
};
use crate::run::Run;
use crate::run_counter::PROGRESS_TIMEOUT;

const SECOND: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(4);

/// Returns the seconds to start one key's backlog after its rate is raised from 1/s to 1,000/s.
pub async fn measure_raised_limit(run: Run) -> Result<[f64; 1]> {
    let client = Client::connect(run.url()).await?;
    publish_many::<Measured>(&client, run.load.messages, |_| Probe(0)).await?;
    let start_log = StartLog::default();
    let start_worker = |starts_per_second| {
        let handler = ProbeHandler::<Measured>::new(&start_log, Behavior::Succeed);
        let rate = Rate::new(starts_per_second, SECOND);
        let worker = Worker::new(&client);
        RunningWorker::start(worker.handler_with(handler, |settings| settings.rate_per_key(rate)))
    };
    let slow_worker = start_worker(1);
    start_log.wait_for_count(2, PROGRESS_TIMEOUT).await.context("two messages did not start")?;
    slow_worker.stop().await?;

    let raised_at = Instant::now();
    let fast_worker = start_worker(1000);
    let last_start = start_log.wait_for_count(run.load.messages, MAX_WAIT).await;
    fast_worker.verify_running().await?;
    Ok([get_seconds_between(raised_at, last_start)])
}

/// Returns the seconds until a key starts behind another key's backlog, with both kinds of limit.
pub async fn measure_wait_behind_limited_key(run: Run) -> Result<[f64; 1]> {
    let client = Client::connect(run.url()).await?;
    publish_many::<Measured>(&client, run.load.messages, |_| Probe(0)).await?;
    client.publish::<Measured>(&Probe(1)).await?;
    let start_log = StartLog::default();
    let handler = ProbeHandler::<Measured>::new(&start_log, Behavior::Succeed);
    let worker = Worker::new(&client).handler_with(handler, |settings| {
        settings.rate(Rate::new(1000, SECOND)).rate_per_key(Rate::new(10, SECOND))
    });
    let started_at = Instant::now();
    let worker = RunningWorker::start(worker);
    let handled_at = start_log.wait_for_key(1, MAX_WAIT).await;
    worker.verify_running().await?;
    Ok([get_seconds_between(started_at, handled_at)])
}

/// Returns the commands per second that a worker sends to run a backlog at 100 messages a second.
pub async fn measure_limited_command_rate<const PARTITIONS: u32>(run: Run) -> Result<[f64; 1]> {
    let client = Client::connect(run.url()).await?;
    publish_many::<Measured<PARTITIONS>>(&client, run.load.messages, Probe).await?;
    let start_log = StartLog::default();
    let handler = ProbeHandler::<Measured<PARTITIONS>>::new(&start_log, Behavior::Succeed);
    let rate = Rate::new(100, SECOND);
    let worker = Worker::new(&client).handler_with(handler, |settings| settings.rate(rate));
    let worker = RunningWorker::start(worker);
    start_log.wait_for_count(100, PROGRESS_TIMEOUT).await.context("100 messages did not start")?;
    let command_rate = run.measure_command_rate(2 * SECOND).await?;
    worker.verify_running().await?;
    Ok([command_rate])
}

/// Returns the starts in the 100 ms after every running handler unblocks, at a rate of 20/s.
pub async fn measure_recovery_burst(run: Run) -> Result<[f64; 1]> {
    const CONCURRENCY: usize = 32;
    const WINDOW: Duration = Duration::from_millis(100);

    let client = Client::connect(run.url()).await?;
    publish_many::<Measured>(&client, run.load.messages, Probe).await?;
    let start_log = StartLog::default();
    let unblocked = CancellationToken::new();
    let handler =
        ProbeHandler::<Measured>::new(&start_log, Behavior::BlockUntil(unblocked.clone()));
    let worker = Worker::new(&client).handler_with(handler, |settings| {
        settings.concurrency(CONCURRENCY).rate(Rate::new(20, SECOND))
    });
    let worker = RunningWorker::start(worker);
    let blocked_at = start_log.wait_for_count(CONCURRENCY, PROGRESS_TIMEOUT).await;
    blocked_at.context("the handler did not reach its concurrency")?;
    // Time in which a worker could accumulate rate permits that it cannot use.
    sleep(2 * SECOND).await;

    let window = Instant::now()..Instant::now() + WINDOW;
    unblocked.cancel();
    sleep(WINDOW).await;
    worker.verify_running().await?;
    let starts = start_log.list_starts();
    Ok([starts.iter().filter(|start| window.contains(&start.time)).count() as f64])
}
