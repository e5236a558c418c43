//! The rate of a batch handler on messages that were running when two workers were killed.

use std::env;
use std::process::Stdio;
use std::time::{Duration, Instant};

use ackwell::prelude::*;
use anyhow::{Context as _, Result};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::fixture::{Measured, Probe, RunningWorker, StartLog, publish_many};
use crate::run::Run;
use crate::run_counter::PROGRESS_TIMEOUT;
use crate::subprocess;

const LEASE: Duration = Duration::from_secs(1);
const BATCH_DURATION: Duration = Duration::from_millis(100);
const WINDOW: Duration = Duration::from_secs(4);

#[derive(Handler)]
#[handler(message = Measured, group = "billing", batch = 100, lease = "1s")]
struct BatchHandler {
    start_log: StartLog,
    duration: Duration,
}

impl HandleBatch<Measured> for BatchHandler {
    async fn handle_batch(&self, batch: &[Delivery<Measured>]) -> Outcome {
        for delivery in batch {
            self.start_log.record_start(delivery.0);
        }
        sleep(self.duration).await;
        Ok(())
    }
}

/// Returns messages per second from the first handler call, after `KILL_COUNT` kills.
pub async fn measure_batch_rate<const KILL_COUNT: usize>(run: Run) -> Result<[f64; 1]> {
    let message_count = run.load.messages;
    let client = Client::connect(run.url()).await?;
    publish_many::<Measured>(&client, message_count, Probe).await?;
    for _ in 0..KILL_COUNT {
        kill_blocked_worker(&run).await?;
        sleep(LEASE).await;
    }

    let start_log = StartLog::default();
    let handler = BatchHandler { start_log: start_log.clone(), duration: BATCH_DURATION };
    let worker = Worker::new(&client).handler_with(handler, |settings| settings.concurrency(8));
    let worker = RunningWorker::start(worker);
    let started_at = start_log.wait_for_count(1, PROGRESS_TIMEOUT).await;
    let started_at = started_at.unwrap_or_else(Instant::now);
    let rate = start_log.measure_rate(started_at, message_count, WINDOW).await;
    worker.verify_running().await?;
    Ok([rate])
}

async fn kill_blocked_worker(run: &Run) -> Result<()> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["blocked-worker", run.url(), &run.load.messages.to_string()]);
    let mut child = subprocess::spawn(command.stdout(Stdio::piped()))?;
    let mut lines = BufReader::new(child.stdout.take().context("no stdout pipe")?).lines();
    let line = timeout(PROGRESS_TIMEOUT, lines.next_line()).await;
    line.context("the worker to kill printed nothing")??.context("the worker to kill exited")?;
    Ok(child.kill().await?)
}

/// Prints a line when `message_count` messages are running, and never completes them.
pub async fn run_blocked_worker(url: String, message_count: usize) -> Result<()> {
    let start_log = StartLog::default();
    let handler = BatchHandler { start_log: start_log.clone(), duration: Duration::from_secs(600) };
    let _worker = RunningWorker::start(Worker::new(&Client::connect(&url).await?).handler(handler));
    start_log.wait_for_count(1, PROGRESS_TIMEOUT).await.context("no message started")?;
    // After a crash a worker may run fewer messages at once, so the full count is not required.
    start_log.wait_for_count(message_count, 2 * LEASE).await;
    println!("blocked");
    std::future::pending().await
}
