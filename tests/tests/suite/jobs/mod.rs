//! Jobs and workflows.

mod blocking;
mod cancellation;
mod checkpoints;
mod children;
mod debounce;
mod deployment;
mod harness;
mod records;
mod steps;
mod waiting;

use std::sync::{Arc, Mutex};

use ackwell::{Job as JobType, JobHandle, JobStatus};
use futures::future::BoxFuture;
use tokio::sync::Semaphore;

use crate::prelude::*;

/// Longer than any test.
const HOUR: Duration = Duration::from_secs(3600);
/// The timeout of a wait that is expected to succeed.
const WAIT: Duration = Duration::from_secs(60);

/// It shares the stream and the group of the fixture's other messages.
#[derive(Message, Serialize, Deserialize, Clone)]
#[message(stream = "jobs", name = "export", alias = "old.export", output = String)]
struct Export {
    #[message(id)]
    id: u32,
    text: String,
}

impl Export {
    fn new(id: u32) -> Self {
        Self::with_text(id, "first")
    }

    fn with_text(id: u32, text: &str) -> Self {
        Self { id, text: text.to_owned() }
    }
}

type RunJob<J> =
    dyn Fn(J, &JobContext) -> BoxFuture<'_, Outcome<<J as JobType>::Output>> + Send + Sync;

/// A handler that calls a closure. `create_runner!` makes one.
#[derive(Handler)]
#[handler(job = J, group = "crew", lease = "1s", backoff = "1ms")]
struct Runner<J: JobType>(Arc<RunJob<J>>);

impl<J: JobType> HandleJob<J> for Runner<J> {
    fn handle_job(&self, job: J, cx: &JobContext) -> impl Future<Output = Outcome<J::Output>> {
        self.0(job, cx)
    }
}

impl<J: JobType> Clone for Runner<J> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Returns a `Runner` whose body has clones of the variables in brackets.
macro_rules! create_runner {
    ([$($capture:ident),*] |$job:tt: $job_type:ty, $cx:tt| $body:expr) => {{
        $(let $capture = $capture.clone();)*
        $crate::jobs::Runner::<$job_type>(std::sync::Arc::new(move |$job, $cx| {
            $(let $capture = $capture.clone();)*
            Box::pin(async move { $body })
        }))
    }};
}
use create_runner;

fn create_echo_runner() -> Runner<Export> {
    create_runner!([] |job: Export, _| Ok(job.text))
}

/// What handlers have done, in order.
#[derive(Clone, Default)]
struct CallLog(Arc<Mutex<Vec<String>>>);

impl CallLog {
    fn record(&self, event: impl ToString) {
        self.0.lock().unwrap().push(event.to_string());
    }

    fn list_events(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    fn count_event(&self, event: &str) -> usize {
        self.list_events().iter().filter(|recorded| *recorded == event).count()
    }

    async fn wait_for_event(&self, event: &str) {
        eventually(&format!("{event} is recorded"), async || self.count_event(event) > 0).await;
    }
}

/// Blocks handlers until the test opens it.
#[derive(Clone)]
struct Latch(Arc<Semaphore>);

impl Latch {
    fn new() -> Self {
        Self(Semaphore::new(0).into())
    }

    fn open(&self) {
        self.0.close();
    }

    async fn wait(&self) {
        let _ = self.0.acquire().await;
    }
}

async fn publish_job<J: JobType>(fixture: &Fixture, job: &J) -> JobHandle<J> {
    fixture.client.job(fixture.client.publish(job).await.unwrap().id())
}

async fn get_status<J: JobType>(job: &JobHandle<J>) -> JobStatus {
    job.get_status().await.unwrap().unwrap()
}

async fn wait_for_state<J: JobType>(job: &JobHandle<J>, state: JobState) -> JobStatus {
    let mut status = None;
    eventually(&format!("job {} is {state}", job.id()), async || {
        status = job.get_status().await.unwrap().filter(|status| status.state() == state);
        status.is_some()
    })
    .await;
    status.unwrap()
}

/// Returns the reason and the error of a job that is expected to fail.
async fn wait_for_failure<J: JobType>(job: &JobHandle<J>) -> (Reason, String) {
    match job.wait_for_output(WAIT).await.err() {
        Some(JobError::Failed { reason, error, .. }) => (reason, error),
        other => panic!("expected a failure, and got {other:?}"),
    }
}

/// Replays the dead letters of `crew`. Returns how many it replayed.
async fn replay_dead_letters(fixture: &Fixture, stream: &str) -> usize {
    let letters = fixture.client.dead_letters(stream, "crew");
    let positions: Vec<_> =
        letters.page(None, 1000).await.unwrap().iter().map(|letter| letter.position()).collect();
    letters.replay(positions).await.unwrap() as usize
}

/// Returns the keys that hold jobs' records and values.
async fn list_job_keys(fixture: &Fixture) -> Vec<String> {
    let mut keys: Vec<String> = fixture.redis(("KEYS", "*}:job*")).await;
    keys.extend(fixture.redis::<Vec<String>>(("KEYS", "*}:suspended*")).await);
    // An empty stream remains.
    keys.retain(|key| !key.ends_with("job-outbox"));
    keys
}
