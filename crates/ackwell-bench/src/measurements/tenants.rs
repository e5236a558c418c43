//! One large or failing tenant among many, with 50 ms handlers, `concurrency_per_key = 5` and two workers.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ackwell::inspect::Inspector;
use ackwell::prelude::*;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::time::{interval, sleep};

use super::isolation::fixture::{RunningWorker, publish_many};
use crate::backends::STREAM;
use crate::run::Run;

const HANDLER_DURATION: Duration = Duration::from_millis(50);
const LARGE_TENANT: usize = 0;
const OTHER_TENANT_COUNT: usize = 499;
const FLOOD_RATE: usize = 50_000;
const FLOOD_BATCH_SIZE: usize = 250;
/// The time between two messages of the other tenants.
const OTHER_INTERVAL: Duration = Duration::from_millis(5);
/// A row that counts calls lasts this long for each message of its backlog.
const WINDOW_PER_MESSAGE: Duration = Duration::from_millis(10);
const MAX_WAIT: Duration = Duration::from_secs(120);

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "orders", name = "webhook")]
struct Webhook {
    #[message(key)]
    tenant: usize,
    /// Since the endpoint was created.
    published_after: Duration,
}

/// How the large tenant answers.
#[derive(Clone, Copy)]
enum Response {
    Success,
    /// With a `Retry-After` of the time that remains.
    TooManyRequests {
        until: Instant,
    },
    ConnectionRefused,
    Never,
}

struct Endpoint {
    response: Response,
    created_at: Instant,
    other_waits: Mutex<Vec<Duration>>,
    large_call_count: AtomicUsize,
    large_running_count: AtomicUsize,
    max_large_running_count: AtomicUsize,
}

#[derive(Handler)]
#[handler(message = Webhook, group = "billing", concurrency_per_key = 5)]
struct Sender(Arc<Endpoint>);

impl Handle<Webhook> for Sender {
    async fn handle(&self, webhook: Webhook, _: &Context) -> Outcome {
        let endpoint = &self.0;
        if webhook.tenant != LARGE_TENANT {
            let wait = endpoint.created_at.elapsed() - webhook.published_after;
            endpoint.other_waits.lock().unwrap_or_else(PoisonError::into_inner).push(wait);
            sleep(HANDLER_DURATION).await;
            return Ok(());
        }
        endpoint.large_call_count.fetch_add(1, Relaxed);
        let running_count = endpoint.large_running_count.fetch_add(1, Relaxed) + 1;
        endpoint.max_large_running_count.fetch_max(running_count, Relaxed);
        sleep(HANDLER_DURATION).await;
        endpoint.large_running_count.fetch_sub(1, Relaxed);
        match endpoint.response {
            Response::Success => Ok(()),
            Response::TooManyRequests { until } => {
                Err(Failure::pause_key(until.saturating_duration_since(Instant::now()), "429"))
            }
            Response::ConnectionRefused => Err("connection refused".into()),
            Response::Never => std::future::pending().await,
        }
    }
}

struct Scenario {
    client: Client,
    endpoint: Arc<Endpoint>,
    workers: Vec<RunningWorker>,
}

impl Scenario {
    async fn start(run: &Run, response: Response) -> Result<Self> {
        let endpoint = Arc::new(Endpoint {
            response,
            created_at: Instant::now(),
            other_waits: Mutex::default(),
            large_call_count: AtomicUsize::new(0),
            large_running_count: AtomicUsize::new(0),
            max_large_running_count: AtomicUsize::new(0),
        });
        let change = |settings: Settings| match response {
            Response::ConnectionRefused => settings.circuit_breaker_per_key(CircuitBreaker::new()),
            _ => settings,
        };
        let mut workers = Vec::new();
        for _ in 0..2 {
            let worker = Worker::new(&Client::connect(run.url()).await?);
            let worker =
                RunningWorker::start(worker.handler_with(Sender(endpoint.clone()), change));
            worker.wait_until_ready().await?;
            workers.push(worker);
        }
        Ok(Self { client: Client::connect(run.url()).await?, endpoint, workers })
    }

    fn create_webhook(&self, tenant: usize) -> Webhook {
        Webhook { tenant, published_after: self.endpoint.created_at.elapsed() }
    }

    async fn publish_backlog(&self, count: usize) -> Result<()> {
        publish_many(&self.client, count, |_| self.create_webhook(LARGE_TENANT)).await
    }

    async fn publish_flood(&self, count: usize) -> Result<()> {
        let mut ticks = interval(Duration::from_secs(1) / (FLOOD_RATE / FLOOD_BATCH_SIZE) as u32);
        let mut publishes = tokio::task::JoinSet::new();
        for _ in 0..count.div_ceil(FLOOD_BATCH_SIZE) {
            ticks.tick().await;
            let batch: Vec<_> =
                (0..FLOOD_BATCH_SIZE).map(|_| self.create_webhook(LARGE_TENANT)).collect();
            publishes.spawn(self.client.publish_all(&batch).into_future());
        }
        for result in publishes.join_all().await {
            result?;
        }
        Ok(())
    }

    /// Publishes `count` messages of the other tenants. Returns their median and longest waits, in seconds.
    async fn measure_other_waits(&self, count: usize) -> Result<[f64; 2]> {
        let (mut ticks, mut publishes) = (interval(OTHER_INTERVAL), tokio::task::JoinSet::new());
        for index in 0..count {
            ticks.tick().await;
            let webhook = self.create_webhook(1 + index % OTHER_TENANT_COUNT);
            publishes.spawn(self.client.publish(&webhook).into_future());
        }
        for result in publishes.join_all().await {
            result?;
        }
        let deadline = Instant::now() + MAX_WAIT;
        while Instant::now() < deadline {
            let mut waits =
                self.endpoint.other_waits.lock().unwrap_or_else(PoisonError::into_inner).clone();
            if waits.len() >= count {
                waits.sort_unstable();
                return Ok([waits[count / 2], waits[count - 1]].map(|wait| wait.as_secs_f64()));
            }
            sleep(OTHER_INTERVAL).await;
        }
        Ok([f64::INFINITY; 2])
    }

    async fn verify_running(self) -> Result<()> {
        for worker in self.workers {
            worker.verify_running().await?;
        }
        Ok(())
    }
}

/// Returns the other tenants' median and longest waits while the large one publishes 50,000 a
/// second, and the large one's starts per second and most calls at once.
pub async fn measure_flood(run: Run) -> Result<[f64; 4]> {
    let scenario = Scenario::start(&run, Response::Success).await?;
    let duration = Duration::from_secs(1).mul_f64(run.load.messages as f64 / FLOOD_RATE as f64);
    let other_count = duration.div_duration_f64(OTHER_INTERVAL).ceil() as usize;
    let started_at = Instant::now();
    let ((), [median, longest]) = tokio::try_join!(
        scenario.publish_flood(run.load.messages),
        scenario.measure_other_waits(other_count)
    )?;
    // The calls that are still running have not had their time.
    let endpoint = scenario.endpoint.clone();
    let call_count =
        endpoint.large_call_count.load(Relaxed) - endpoint.large_running_count.load(Relaxed);
    let rate = call_count as f64 / started_at.elapsed().as_secs_f64();
    scenario.verify_running().await?;
    Ok([median, longest, rate, endpoint.max_large_running_count.load(Relaxed) as f64])
}

/// Returns the median and longest waits of other tenants that publish right after the large one's backlog.
pub async fn measure_backlog(run: Run) -> Result<[f64; 2]> {
    let scenario = Scenario::start(&run, Response::Success).await?;
    scenario.publish_backlog(run.load.messages).await?;
    let waits = scenario.measure_other_waits(OTHER_TENANT_COUNT).await?;
    scenario.verify_running().await?;
    Ok(waits)
}

pub async fn measure_throttled_calls(run: Run) -> Result<[f64; 1]> {
    let until = Instant::now() + WINDOW_PER_MESSAGE * run.load.messages as u32;
    count_calls(&run, Response::TooManyRequests { until }, until).await
}

pub async fn measure_dead_endpoint_calls(run: Run) -> Result<[f64; 1]> {
    let until = Instant::now() + WINDOW_PER_MESSAGE * run.load.messages as u32;
    count_calls(&run, Response::ConnectionRefused, until).await
}

async fn count_calls(run: &Run, response: Response, until: Instant) -> Result<[f64; 1]> {
    let scenario = Scenario::start(run, response).await?;
    scenario.publish_backlog(run.load.messages).await?;
    // A pause ends at `until`, and the calls after it are not part of the run.
    tokio::time::sleep_until((until - HANDLER_DURATION).into()).await;
    let call_count = scenario.endpoint.large_call_count.load(Relaxed);
    scenario.verify_running().await?;
    Ok([call_count as f64])
}

/// Returns Redis's CPU seconds for each message that is published, deferred and then left to wait.
pub async fn measure_deferral_cost<const WAIT_SECONDS: u64>(run: Run) -> Result<[f64; 1]> {
    let scenario = Scenario::start(&run, Response::Never).await?;
    let read_cpu_seconds =
        async || anyhow::Ok(run.inspector.cpu_seconds().await?.iter().sum::<f64>());
    let (inspector, cpu_before) = (Inspector::new(&scenario.client), read_cpu_seconds().await?);
    scenario.publish_backlog(run.load.messages).await?;
    let deadline = Instant::now() + MAX_WAIT;
    while inspector.status(STREAM).await?.groups.iter().any(|group| group.unread > 0) {
        ensure!(Instant::now() < deadline, "the backlog was not deferred after {MAX_WAIT:?}");
        sleep(Duration::from_millis(250)).await;
    }
    sleep(Duration::from_secs(WAIT_SECONDS)).await;
    let cpu_seconds = read_cpu_seconds().await? - cpu_before;
    scenario.verify_running().await?;
    Ok([cpu_seconds / run.load.messages as f64])
}
