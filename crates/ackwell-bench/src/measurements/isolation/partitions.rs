//! Costs that must not grow with the partition count.

use std::time::{Duration, Instant};

use ackwell::prelude::*;
use anyhow::{Context as _, Result};
use tokio::time::sleep;

use super::fixture::{
    Behavior, Measured, Probe, ProbeHandler, RunningWorker, StartLog, get_seconds_between,
    publish_many,
};
use crate::run::Run;
use crate::run_counter::PROGRESS_TIMEOUT;

type Partitioned = Measured<256>;

/// Returns the seconds until the last of the load's one-second messages ends, at concurrency 64.
pub async fn measure_slow_backlog(run: Run) -> Result<[f64; 1]> {
    const HANDLER_DURATION: Duration = Duration::from_secs(1);
    const MAX_WAIT: Duration = Duration::from_secs(15);

    let client = Client::connect(run.url()).await?;
    publish_many::<Partitioned>(&client, run.load.messages, Probe).await?;
    let start_log = StartLog::default();
    let handler = ProbeHandler::<Partitioned>::new(&start_log, Behavior::Sleep(HANDLER_DURATION));
    let worker = Worker::new(&client).handler_with(handler, |settings| settings.concurrency(64));
    let started_at = Instant::now();
    let worker = RunningWorker::start(worker);
    let last_start = start_log.wait_for_count(run.load.messages, MAX_WAIT).await;
    worker.verify_running().await?;
    Ok([get_seconds_between(started_at, last_start.map(|time| time + HANDLER_DURATION))])
}

/// Returns the connection count and the commands per second of an idle worker with one group.
pub async fn measure_idle_cost<const IS_ORDERED: bool>(run: Run) -> Result<[f64; 2]> {
    // Each partition is maintained once more, a few seconds after the start.
    const WARM_UP: Duration = Duration::from_secs(8);
    const WINDOW: Duration = Duration::from_secs(8);

    let connections_before = run.inspector.count_connections().await?;
    let client = Client::connect(run.url()).await?;
    let start_log = StartLog::default();
    let handler = ProbeHandler::<Partitioned>::new(&start_log, Behavior::Succeed);
    let worker =
        Worker::new(&client).handler_with(handler, |settings| settings.ordered(IS_ORDERED));
    let worker = RunningWorker::start(worker);
    worker.wait_until_ready().await?;
    sleep(WARM_UP).await;
    let connection_count = run.inspector.count_connections().await? - connections_before;
    let command_rate = run.measure_command_rate(WINDOW).await?;

    client.publish::<Partitioned>(&Probe(0)).await?;
    start_log
        .wait_for_count(1, PROGRESS_TIMEOUT)
        .await
        .context("the idle worker was not reading")?;
    Ok([connection_count, command_rate])
}
