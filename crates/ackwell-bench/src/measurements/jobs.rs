//! Jobs and workflows. Every output is checked, after the clock has stopped.

use std::time::{Duration, Instant};

use ackwell::{Client, JobState};
use anyhow::{Context, Result, ensure};
use futures::future::{try_join, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
use statrs::statistics::{Data, Median, OrderStatistics};
use tokio::time::sleep;

use crate::backends::{JobClient, OrderJob};
use crate::load::Load;
use crate::order::Order;
use crate::run::Run;
use crate::run_counter::RunCounter;
use crate::worker_pool::WorkerPool;

const READS_IN_FLIGHT: usize = 256;
const PUBLISH_BATCH_SIZE: usize = 50_000;
const STATE_SAMPLE_COUNT: usize = 1000;

/// Long enough for every wait to start, and so to open any connection that it needs.
const WAIT_START_DURATION: Duration = Duration::from_secs(2);
/// Long enough for the trimmer to remove the entries of the jobs that have just run.
const TRIM_DURATION: Duration = Duration::from_secs(10);
/// Two periods of the slowest of a worker's loops.
const IDLE_DURATION: Duration = Duration::from_secs(10);

/// Publishes to workers that are waiting, until Redis has stored every output.
pub async fn measure_rate(run: Run) -> Result<[f64; 1]> {
    let mut pool = WorkerPool::start_idle(&run, RunCounter::new(run.load)).await?;
    let client = run.connect_job_client().await?;
    let (publisher, orders) = (client.clone(), Order::many(&run.load));
    let publish =
        async { tokio::spawn(async move { publisher.publish_jobs(orders).await }).await? };
    let ((ids, ()), seconds) =
        run.measure_time(try_join(publish, pool.wait_until_drained())).await?;
    pool.stop_and_verify().await?;
    ensure!(ids.len() == run.load.messages, "{} ids for {} jobs", ids.len(), run.load.messages);
    verify_outputs(&*client, &ids, READS_IN_FLIGHT).await?;
    Ok([run.load.messages as f64 / seconds])
}

/// Seconds at p50 and p99 from a publish to its output, one at a time. The first tenth only warm up.
pub async fn measure_request_latency(run: Run) -> Result<[f64; 2]> {
    let mut pool = WorkerPool::start_idle(&run, RunCounter::new(run.load)).await?;
    let client = run.connect_job_client().await?;
    let mut latencies = Vec::new();
    for order in Order::many(&run.load) {
        let (index, started_at) = (order.index(), Instant::now());
        let output = client.request(order).await?;
        latencies.push(started_at.elapsed().as_secs_f64());
        verify_output(index, output)?;
    }
    pool.wait_until_drained().await?;
    pool.stop_and_verify().await?;
    let mut latencies = Data::new(latencies.split_off(run.load.messages / 10));
    Ok([latencies.percentile(50), latencies.percentile(99)])
}

/// The median seconds of `get_status` and of `cancel`, among the load's waiting jobs.
pub async fn measure_status_and_cancel(run: Run) -> Result<[f64; 2]> {
    let ids = publish_in_batches(&run, run.load.waiting).await?;
    let client = Client::connect(run.url()).await?;
    let (mut status_seconds, mut cancel_seconds) = (Vec::new(), Vec::new());
    for id in sample_ids(&ids, run.load.messages) {
        let started_at = Instant::now();
        verify_state(&client, id, JobState::Queued).await?;
        status_seconds.push(started_at.elapsed().as_secs_f64());

        let started_at = Instant::now();
        ensure!(client.job::<OrderJob>(id).cancel().await?, "cancel did not change job {id}");
        cancel_seconds.push(started_at.elapsed().as_secs_f64());
        verify_state(&client, id, JobState::Cancelled).await?;
    }
    Ok([status_seconds, cancel_seconds].map(|seconds| Data::new(seconds).median()))
}

/// The connections that a client opens to wait for all of the load's jobs at once.
pub async fn measure_wait_connections(run: Run) -> Result<[f64; 1]> {
    let client = run.connect_job_client().await?;
    let ids = client.publish_jobs(Order::many(&run.load)).await?;
    let initial_count = run.inspector.count_connections().await?;
    let waits = tokio::spawn(async move { verify_outputs(&*client, &ids, ids.len()).await });
    sleep(WAIT_START_DURATION).await;
    let added_count = run.inspector.count_connections().await? - initial_count;

    let mut pool = WorkerPool::start(&run, RunCounter::new(run.load));
    pool.wait_until_drained().await?;
    waits.await??;
    pool.stop_and_verify().await?;
    Ok([added_count])
}

/// Children per second, from creating their parent until its output, which sums theirs.
pub async fn measure_child_rate(run: Run) -> Result<[f64; 1]> {
    let mut pool = WorkerPool::start_idle(&run, RunCounter::new(run.load)).await?;
    let client = run.connect_job_client().await?;
    let (sum, seconds) = run.measure_time(client.run_parent()).await?;
    let expected_sum: u64 = (0..run.load.messages).map(Order::compute_output_at).sum();
    ensure!(sum == expected_sum, "the children's outputs sum to {sum}, not {expected_sum}");
    pool.wait_until_drained().await?;
    pool.stop_and_verify().await?;
    Ok([run.load.messages as f64 / seconds])
}

/// The commands that a worker sends in a second, while all of the load's jobs are suspended.
pub async fn measure_suspended_commands(run: Run) -> Result<[f64; 1]> {
    let mut pool = WorkerPool::start_idle(&run, RunCounter::new(run.load)).await?;
    let ids = publish_in_batches(&run, run.load.messages).await?;
    pool.wait_until_drained().await?;
    sleep(TRIM_DURATION).await;
    let command_rate = run.measure_command_rate(IDLE_DURATION).await?;
    pool.stop_and_verify().await?;

    let client = Client::connect(run.url()).await?;
    let sample = sample_ids(&ids, STATE_SAMPLE_COUNT);
    try_join_all(sample.map(|id| verify_state(&client, id, JobState::Suspended))).await?;
    Ok([command_rate])
}

/// Keeps each call well within the publish deadline.
async fn publish_in_batches(run: &Run, job_count: usize) -> Result<Vec<String>> {
    let (client, Load { bytes, .. }) = (run.connect_job_client().await?, run.load);
    let mut ids = Vec::with_capacity(job_count);
    while ids.len() < job_count {
        let indexes = ids.len()..job_count.min(ids.len() + PUBLISH_BATCH_SIZE);
        let orders = indexes.map(|index| Order::new(index, bytes)).collect();
        ids.extend(client.publish_jobs(orders).await?);
    }
    Ok(ids)
}

/// Returns about `count` of `ids`, evenly spaced.
fn sample_ids(ids: &[String], count: usize) -> impl Iterator<Item = &String> {
    ids.iter().step_by(ids.len().div_ceil(count))
}

async fn verify_state(client: &Client, id: &str, expected: JobState) -> Result<()> {
    let status = client.job::<OrderJob>(id).get_status().await?;
    let state = status.with_context(|| format!("job {id} has no record"))?.state();
    ensure!(state == expected, "job {id} is {state:?}, not {expected:?}");
    Ok(())
}

/// `ids` are in the order of their jobs' indexes.
async fn verify_outputs(client: &dyn JobClient, ids: &[String], concurrency: usize) -> Result<()> {
    let verify = |index: usize| async move {
        let output = client.read_output(&ids[index]).await;
        verify_output(index, output.with_context(|| format!("job {index} has no output"))?)
    };
    stream::iter(0..ids.len()).map(verify).buffer_unordered(concurrency).try_collect().await
}

fn verify_output(index: usize, output: u64) -> Result<()> {
    let expected = Order::compute_output_at(index);
    ensure!(output == expected, "job {index} has the output {output}, not {expected}");
    Ok(())
}
