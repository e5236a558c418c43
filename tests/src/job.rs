use std::time::{Duration, Instant};

use ackwell::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Event, EventLog, ms};

#[derive(Clone, Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(stream = "jobs", name = "job", alias = "task")]
pub struct Job {
    pub n: u32,
    pub behavior: Behavior,
}

impl Job {
    pub fn plain(n: u32) -> Self {
        Self { n, behavior: Behavior::Succeed }
    }
}

/// What the handler does with a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Behavior {
    Succeed,
    WithPayload(String),
    Sleep(Duration),
    /// Blocks its thread.
    Block(Duration),
    /// Publishes job `n + 100` as a follow-up, then applies the inner behavior.
    Chain(Box<Behavior>),
    /// Waits for `EventLog::release`, then applies the inner behavior.
    AwaitRelease(Box<Behavior>),
    /// Fails when it is cancelled, unless it has been released.
    AwaitCancel,
    FailTimes(u32),
    FailIn(String),
    /// Fails until `EventLog::release`.
    FailUntilReleased,
    Permanent,
    RetryAfter(Duration),
    SnoozeTimes(usize),
    Panic,
    Abort,
}

impl Behavior {
    pub fn await_release() -> Self {
        Self::AwaitRelease(Box::new(Self::Succeed))
    }
}

#[derive(Handler)]
#[handler(message = Job, group = "crew", lease = "1s", backoff = "20ms")]
pub struct Jobs {
    pub event_log: EventLog,
    pub worker: String,
}

impl Handle<Job> for Jobs {
    async fn handle(&self, job: Job, cx: &Context) -> Outcome {
        let record_event = |event| self.event_log.record(event, job.n, &self.worker, cx);
        record_event(Event::Started);
        let mut behavior = &job.behavior;
        if let Behavior::Chain(inner) = behavior {
            cx.publish(&Job::plain(job.n + 100));
            behavior = inner;
        }
        if let Behavior::AwaitRelease(inner) = behavior {
            let mut cancelled = false;
            while !self.event_log.is_released(&self.worker) {
                if !cancelled && cx.is_cancelled() {
                    cancelled = true;
                    record_event(Event::Cancelled);
                }
                tokio::time::sleep(ms(20)).await;
            }
            behavior = inner;
        }
        match behavior {
            Behavior::Sleep(duration) => tokio::time::sleep(*duration).await,
            Behavior::Block(duration) => {
                let deadline = Instant::now() + *duration;
                while Instant::now() < deadline {
                    std::thread::sleep(ms(5));
                }
            }
            Behavior::AwaitCancel if !self.event_log.is_released(&self.worker) => {
                cx.cancelled().await;
                record_event(Event::Cancelled);
                return Err("stopped early".into());
            }
            Behavior::FailTimes(times) if cx.attempt() <= *times => {
                Err(anyhow::anyhow!("gateway down").context("charging failed"))?;
            }
            Behavior::FailIn(group) if group == cx.group() => Err("not for us")?,
            Behavior::FailUntilReleased if !self.event_log.is_released(&self.worker) => {
                Err("bad deploy")?
            }
            Behavior::Permanent => return Err(Failure::permanent("no such account")),
            Behavior::RetryAfter(delay) if cx.attempt() == 1 => {
                return Err(Failure::retry_after(*delay, "slow down"));
            }
            Behavior::SnoozeTimes(times) if self.event_log.runs_of(job.n).len() <= *times => {
                return Err(Failure::snooze(ms(10)));
            }
            Behavior::Panic => panic!("boom {}", job.n),
            Behavior::Abort => std::process::abort(),
            _ => {}
        }
        record_event(Event::Succeeded);
        Ok(())
    }
}
