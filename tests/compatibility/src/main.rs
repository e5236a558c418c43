//! A producer and a worker. It is also built against release 0.1, so it uses only that API.

mod workload;

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ackwell::prelude::*;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::workload::{Event, EventKind, KEY_COUNT, fails_first_attempt, has_follow_up};

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "tasks", name = "task", partitions = 4)]
struct Task {
    #[message(key)]
    key: u32,
    index: u32,
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "follow-ups", name = "follow-up")]
struct FollowUp {
    index: u32,
}

#[derive(Clone)]
struct Recorder {
    event_log: Arc<File>,
    is_blocking: bool,
}

impl Recorder {
    async fn run_handler(&self, index: u32, cx: &Context) -> Outcome {
        if self.is_blocking {
            self.append_event(EventKind::Blocked, index, cx)?;
            return std::future::pending().await;
        }
        self.append_event(EventKind::Started, index, cx)?;
        // Long enough for two runs of one key to overlap in the log.
        tokio::time::sleep(Duration::from_millis(2)).await;
        if fails_first_attempt(index) && cx.attempt() == 1 {
            self.append_event(EventKind::Failed, index, cx)?;
            return Err("planned failure".into());
        }
        self.append_event(EventKind::Succeeded, index, cx)
    }

    fn append_event(&self, kind: EventKind, index: u32, cx: &Context) -> Outcome {
        let event = Event {
            kind,
            release: env!("CARGO_BIN_NAME").to_owned(),
            group: cx.group().to_owned(),
            index,
            attempt: cx.attempt(),
        };
        // One write for each line, so that processes do not interleave.
        let line = serde_json::to_string(&event)? + "\n";
        Ok((&*self.event_log).write_all(line.as_bytes())?)
    }
}

#[derive(Handler)]
#[handler(message = Task, group = "unordered", lease = "5s", backoff = "20ms")]
struct UnorderedHandler(Recorder);

impl Handle<Task> for UnorderedHandler {
    async fn handle(&self, Task { index, .. }: Task, cx: &Context) -> Outcome {
        if has_follow_up(index) {
            let follow_up = cx.publish(&FollowUp { index });
            if index.is_multiple_of(2) {
                follow_up.delay(Duration::from_millis(20));
            }
        }
        self.0.run_handler(index, cx).await
    }
}

#[derive(Handler)]
#[handler(message = Task, group = "ordered", ordered, lease = "5s", backoff = "20ms")]
struct OrderedHandler(Recorder);

impl Handle<Task> for OrderedHandler {
    async fn handle(&self, task: Task, cx: &Context) -> Outcome {
        self.0.run_handler(task.index, cx).await
    }
}

#[derive(Handler)]
#[handler(message = FollowUp, group = "follow-ups", lease = "5s", backoff = "20ms")]
struct FollowUpHandler(Recorder);

impl Handle<FollowUp> for FollowUpHandler {
    async fn handle(&self, follow_up: FollowUp, cx: &Context) -> Outcome {
        self.0.run_handler(follow_up.index, cx).await
    }
}

async fn publish_tasks(url: &str, indexes: Range<u32>) -> Result<()> {
    let tasks: Vec<_> = indexes.map(|index| Task { key: index % KEY_COUNT, index }).collect();
    Client::connect(url).await?.publish_all(&tasks).await?;
    Ok(())
}

async fn run_worker(url: &str, event_log_path: &str, is_blocking: bool) -> Result<()> {
    let event_log = Arc::new(File::options().append(true).open(event_log_path)?);
    let recorder = Recorder { event_log, is_blocking };
    let worker = Worker::new(&Client::connect(url).await?)
        .handler(UnorderedHandler(recorder.clone()))
        .handler(OrderedHandler(recorder.clone()))
        .handler(FollowUpHandler(recorder));
    Ok(worker.run_until_signal().await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    match args[..] {
        ["publish", url, start, end] => publish_tasks(url, start.parse()?..end.parse()?).await,
        ["worker", url, event_log_path] => run_worker(url, event_log_path, false).await,
        ["blocking-worker", url, event_log_path] => run_worker(url, event_log_path, true).await,
        _ => bail!("usage: publish URL START END | worker URL LOG | blocking-worker URL LOG"),
    }
}
