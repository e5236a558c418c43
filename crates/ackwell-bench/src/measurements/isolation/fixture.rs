//! Message types with keys, and a handler that records when each call starts.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ackwell::Routes;
use ackwell::prelude::*;
use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::backends::{GROUP, STREAM};
use crate::run_counter::PROGRESS_TIMEOUT;

const POLL_INTERVAL: Duration = Duration::from_millis(2);
const PUBLISH_BATCH_SIZE: usize = 50_000;

/// A message that consists of its key. The constants select its type name and partition count.
#[derive(Clone, Serialize, Deserialize)]
pub struct Probe<const IS_NEIGHBOUR: bool, const PARTITIONS: u32>(pub usize);

/// The type that a row measures.
pub type Measured<const PARTITIONS: u32 = 1> = Probe<false, PARTITIONS>;
/// Another type on the same stream, which must not stall [`Measured`].
pub type Neighbour = Probe<true, 1>;

impl<const IS_NEIGHBOUR: bool, const PARTITIONS: u32> Message for Probe<IS_NEIGHBOUR, PARTITIONS> {
    const STREAM: &'static str = STREAM;
    const NAME: &'static str = if IS_NEIGHBOUR { "neighbour" } else { "measured" };
    const PARTITIONS: u32 = PARTITIONS;
    const KEYED: bool = true;

    fn message_key(&self) -> Option<String> {
        Some(self.0.to_string())
    }
}

/// Publishes `create(index)` for each index below `count`.
pub async fn publish_many<M: Message + Sync>(
    client: &Client,
    count: usize,
    create: impl Fn(usize) -> M,
) -> Result<()> {
    for start in (0..count).step_by(PUBLISH_BATCH_SIZE) {
        let batch: Vec<M> = (start..count.min(start + PUBLISH_BATCH_SIZE)).map(&create).collect();
        client.publish_all(&batch).await?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct HandlerStart {
    pub key: usize,
    pub time: Instant,
}

#[derive(Clone, Default)]
pub struct StartLog(Arc<Mutex<Vec<HandlerStart>>>);

impl StartLog {
    pub fn record_start(&self, key: usize) {
        let start = HandlerStart { key, time: Instant::now() };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(start);
    }

    pub fn list_starts(&self) -> Vec<HandlerStart> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn count_starts(&self) -> usize {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).len()
    }

    /// Returns the time of the start that made the total `count`, or `None` after `max_wait`.
    pub async fn wait_for_count(&self, count: usize, max_wait: Duration) -> Option<Instant> {
        let find = || (self.count_starts() >= count).then(|| self.list_starts()[count - 1].time);
        poll_until_some(max_wait, find).await
    }

    /// Returns the time of the first start of `key`, or `None` after `max_wait`.
    pub async fn wait_for_key(&self, key: usize, max_wait: Duration) -> Option<Instant> {
        let find = || Some(self.list_starts().into_iter().find(|start| start.key == key)?.time);
        poll_until_some(max_wait, find).await
    }

    /// Returns starts per second from `since`, until there are `count` or `window` has passed.
    pub async fn measure_rate(&self, since: Instant, count: usize, window: Duration) -> f64 {
        let ended_at = self.wait_for_count(count, window).await.unwrap_or_else(Instant::now);
        self.count_starts() as f64 / (ended_at - since).as_secs_f64()
    }
}

async fn poll_until_some<T>(max_wait: Duration, find: impl Fn() -> Option<T>) -> Option<T> {
    let poll = async {
        loop {
            match find() {
                Some(found) => return found,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    };
    timeout(max_wait, poll).await.ok()
}

/// Returns the seconds from `since` to `until`, which are infinite if a wait timed out.
pub fn get_seconds_between(since: Instant, until: Option<Instant>) -> f64 {
    until.map_or(f64::INFINITY, |until| (until - since).as_secs_f64())
}

#[derive(Clone)]
pub enum Behavior {
    Succeed,
    Sleep(Duration),
    FailKey(usize),
    BlockUntil(CancellationToken),
}

pub struct ProbeHandler<M> {
    start_log: StartLog,
    behavior: Behavior,
    message: PhantomData<M>,
}

impl<M> ProbeHandler<M> {
    pub fn new(start_log: &StartLog, behavior: Behavior) -> Self {
        Self { start_log: start_log.clone(), behavior, message: PhantomData }
    }
}

impl<const N: bool, const P: u32> Handler for ProbeHandler<Probe<N, P>> {
    fn settings() -> Settings {
        Settings::new(GROUP)
    }

    fn routes(routes: &mut Routes<Self>) {
        routes.message::<Probe<N, P>>();
    }
}

impl<const N: bool, const P: u32> Handle<Probe<N, P>> for ProbeHandler<Probe<N, P>> {
    async fn handle(&self, Probe(key): Probe<N, P>, _: &Context) -> Outcome {
        self.start_log.record_start(key);
        match &self.behavior {
            Behavior::FailKey(failing_key) if key == *failing_key => {
                return Err("planned failure".into());
            }
            Behavior::Succeed | Behavior::FailKey(_) => {}
            Behavior::Sleep(duration) => sleep(*duration).await,
            Behavior::BlockUntil(unblocked) => unblocked.cancelled().await,
        }
        Ok(())
    }
}

/// A worker on its own task. Unless it is stopped, it ends with the measurement's process.
pub struct RunningWorker {
    health: ackwell::Health,
    shutdown: CancellationToken,
    task: JoinHandle<ackwell::Result<()>>,
}

impl RunningWorker {
    pub fn start(worker: Worker) -> Self {
        let health = worker.health();
        let shutdown = CancellationToken::new();
        let task = tokio::spawn(worker.run_until(shutdown.clone().cancelled_owned()));
        Self { health, shutdown, task }
    }

    pub async fn wait_until_ready(&self) -> Result<()> {
        let ready = poll_until_some(PROGRESS_TIMEOUT, || self.health.ready().then_some(())).await;
        ready.with_context(|| format!("the worker was not ready after {PROGRESS_TIMEOUT:?}"))
    }

    /// Fails if the worker has exited, which would look like a stall or like a low cost.
    pub async fn verify_running(self) -> Result<()> {
        if self.task.is_finished() {
            self.task.await??;
            anyhow::bail!("the worker stopped before shutdown was requested");
        }
        Ok(())
    }

    pub async fn stop(self) -> Result<()> {
        self.shutdown.cancel();
        let exit = timeout(PROGRESS_TIMEOUT, self.task).await;
        Ok(exit.with_context(|| format!("shutdown timed out after {PROGRESS_TIMEOUT:?}"))???)
    }
}
