//! One type or key behind a slow, rate-limited, unknown or failing one.

use std::time::{Duration, Instant};

use ackwell::prelude::*;
use anyhow::{Context as _, Result};
use statrs::statistics::{Data, OrderStatistics};
use tokio::time::interval;

use super::fixture::{
    Behavior, Measured, Neighbour, Probe, ProbeHandler, RunningWorker, StartLog,
    get_seconds_between, publish_many,
};
use crate::run::Run;

/// Returns the median seconds from publish to handler, behind the load's slow messages.
pub async fn measure_latency_behind_slow_type(run: Run) -> Result<[f64; 1]> {
    const SLOW_DURATION: Duration = Duration::from_secs(3);
    const SAMPLE_COUNT: usize = 50;

    let client = Client::connect(run.url()).await?;
    publish_many::<Neighbour>(&client, run.load.messages, Probe).await?;
    let start_log = StartLog::default();
    let worker = Worker::new(&client)
        .handler(ProbeHandler::<Measured>::new(&start_log, Behavior::Succeed))
        .handler(ProbeHandler::<Neighbour>::new(
            &StartLog::default(),
            Behavior::Sleep(SLOW_DURATION),
        ));
    let worker = RunningWorker::start(worker);
    worker.wait_until_ready().await?;

    let mut ticks = interval(Duration::from_millis(20));
    let mut publish_times = Vec::new();
    for key in 0..SAMPLE_COUNT {
        ticks.tick().await;
        publish_times.push(Instant::now());
        client.publish::<Measured>(&Probe(key)).await?;
    }
    start_log.wait_for_count(SAMPLE_COUNT, SLOW_DURATION).await;
    worker.verify_running().await?;

    let mut latencies = vec![f64::INFINITY; SAMPLE_COUNT];
    for start in start_log.list_starts() {
        latencies[start.key] = get_seconds_between(publish_times[start.key], Some(start.time));
    }
    Ok([Data::new(latencies).order_statistic(SAMPLE_COUNT / 2)])
}

/// Returns a handler's messages per second, when 1 message in 11 is for another handler of its group.
pub async fn measure_rate_beside_other_type<const IS_LIMITED: bool>(run: Run) -> Result<[f64; 1]> {
    const CHUNK_SIZE: usize = 500;
    const WINDOW: Duration = Duration::from_secs(3);

    let client = Client::connect(run.url()).await?;
    let chunk_count = run.load.messages.div_ceil(CHUNK_SIZE);
    for _ in 0..chunk_count {
        publish_many::<Neighbour>(&client, CHUNK_SIZE / 10, Probe).await?;
        publish_many::<Measured>(&client, CHUNK_SIZE, Probe).await?;
    }
    let start_log = StartLog::default();
    let neighbour = ProbeHandler::<Neighbour>::new(&StartLog::default(), Behavior::Succeed);
    let worker = Worker::new(&client)
        .handler(ProbeHandler::<Measured>::new(&start_log, Behavior::Succeed))
        .handler_with(neighbour, |settings| {
            if IS_LIMITED { settings.rate(Rate::new(5, Duration::from_secs(1))) } else { settings }
        });
    let started_at = Instant::now();
    let worker = RunningWorker::start(worker);
    let rate = start_log.measure_rate(started_at, chunk_count * CHUNK_SIZE, WINDOW).await;
    worker.verify_running().await?;
    Ok([rate])
}

/// Returns the seconds until a known message starts behind the load's messages of an unknown type,
/// and Redis's CPU seconds until then for each of those.
pub async fn measure_wait_behind_unknown_type(run: Run) -> Result<[f64; 2]> {
    let unknown_count = run.load.messages;
    let max_wait = Duration::from_secs(8) + Duration::from_micros(60 * unknown_count as u64);
    let client = Client::connect(run.url()).await?;
    publish_many::<Neighbour>(&client, unknown_count, Probe).await?;
    client.publish::<Measured>(&Probe(0)).await?;

    let start_log = StartLog::default();
    let handler = ProbeHandler::<Measured>::new(&start_log, Behavior::Succeed);
    let cpu_before: f64 = run.inspector.cpu_seconds().await?.iter().sum();
    let started_at = Instant::now();
    let worker = RunningWorker::start(Worker::new(&client).handler(handler));
    let handled_at = start_log.wait_for_count(1, max_wait).await;
    let cpu_after: f64 = run.inspector.cpu_seconds().await?.iter().sum();
    worker.verify_running().await?;

    let cpu_per_message = match handled_at {
        Some(_) => (cpu_after - cpu_before) / unknown_count as f64,
        None => f64::INFINITY,
    };
    Ok([get_seconds_between(started_at, handled_at), cpu_per_message])
}

/// Returns the seconds from an ordered worker's restart until it starts a healthy key, with the
/// load's messages behind a failing key.
pub async fn measure_restart_behind_failing_key(run: Run) -> Result<[f64; 1]> {
    const FAILING_KEY: usize = 0;
    const MAX_WAIT: Duration = Duration::from_secs(20);

    let client = Client::connect(run.url()).await?;
    let start_log = StartLog::default();
    let start_worker = || {
        let handler = ProbeHandler::<Measured>::new(&start_log, Behavior::FailKey(FAILING_KEY));
        RunningWorker::start(Worker::new(&client).handler_with(handler, |settings| {
            settings.ordered(true).backoff(Backoff::fixed(Duration::from_secs(600)))
        }))
    };
    publish_many::<Measured>(&client, run.load.messages, |_| Probe(FAILING_KEY)).await?;
    client.publish::<Measured>(&Probe(1)).await?;
    let first_worker = start_worker();
    let handled_at = start_log.wait_for_key(1, 2 * MAX_WAIT).await;
    first_worker.stop().await?;
    handled_at.context("the first worker did not read past the failing key")?;

    client.publish::<Measured>(&Probe(2)).await?;
    let restarted_at = Instant::now();
    let second_worker = start_worker();
    let handled_at = start_log.wait_for_key(2, MAX_WAIT).await;
    second_worker.verify_running().await?;
    Ok([get_seconds_between(restarted_at, handled_at)])
}
