//! BullMQ's own Rust client, which runs the same scripts as the Node package.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bullmq::options::RedisConnectionOptions;
use bullmq::types::RemoveOnFinish;
use bullmq::worker::CancellationToken;
use bullmq::{
    BulkJob, FlowJob, FlowProducer, FlowProducerOptions, Job, Queue, QueueEvent, QueueEvents,
    QueueEventsOptions, QueueOptions, Worker, WorkerOptions,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Backend, JobClient, Keys, PARENT_STREAM, Publisher, STREAM, TYPE, WorkerConfig};
use crate::inspector;
use crate::load::{Feature, GLOBAL_LIMIT, Load};
use crate::order::{Order, split_into_batches};

const BULKS_IN_FLIGHT: usize = 4;
const CONCURRENCY: usize = 256;

/// `Worker::close` otherwise waits for its blocking read to time out.
const CLOSE_TIMEOUT_MS: u64 = 100;

pub struct BullMqOfficial;

#[async_trait]
impl Backend for BullMqOfficial {
    fn name(&self) -> &'static str {
        "bullmq-official"
    }

    fn settings(&self) -> String {
        format!(
            "`concurrency` {CONCURRENCY}; finished jobs removed and no events kept, unless a row \
             reads them; to publish many, {BULKS_IN_FLIGHT} `add_bulk` calls in flight. Its \
             messages are JSON"
        )
    }

    fn keys(&self, _: &Load) -> Keys {
        let key = |part| format!("bull:{STREAM}:{part}");
        Keys {
            ready: vec![key("wait")],
            in_flight: vec![key("active")],
            expected_empty: ["wait", "delayed", "failed"].map(key).into(),
            ..Keys::default()
        }
    }

    async fn connect_publisher(&self, url: &str, load: Load) -> Result<Arc<dyn Publisher>> {
        Ok(Arc::new(Sender::connect(url, load).await?))
    }

    async fn connect_job_client(&self, url: &str, load: Load) -> Result<Arc<dyn JobClient>> {
        Ok(Arc::new(Sender::connect(url, load).await?))
    }

    async fn consume(&self, WorkerConfig { url, load, counter, stop }: WorkerConfig) -> Result<()> {
        let has_output = load.feature.has_outputs();
        let process = move |job: Job, _: CancellationToken| {
            let counter = counter.clone();
            async move {
                let order = Order::deserialize(job.data())?;
                let outcome = counter.handle(&order, 0, job.attempts_made() + 1).await;
                outcome.map_err(|text| bullmq::Error::ProcessingError(text.to_owned()))?;
                Ok(has_output.then(|| order.compute_output()).into())
            }
        };
        let options = WorkerOptions::new()
            .connection(build_connection_options(&url))
            .concurrency(load.concurrency.unwrap_or(CONCURRENCY))
            .remove_on_complete(RemoveOnFinish::Bool(!has_output));
        let mut workers = vec![Worker::with_options(STREAM, process, options.clone()).await?];
        if load.feature == Feature::Children {
            workers.push(Worker::with_options(PARENT_STREAM, sum_child_outputs, options).await?);
        }
        stop.cancelled().await;
        for worker in workers {
            worker.close(CLOSE_TIMEOUT_MS).await?;
        }
        Ok(())
    }
}

async fn sum_child_outputs(job: Job, _: CancellationToken) -> bullmq::Result<Value> {
    let outputs = job.get_children_values().await?;
    Ok(outputs.values().filter_map(Value::as_u64).sum::<u64>().into())
}

fn build_connection_options(url: &str) -> RedisConnectionOptions {
    RedisConnectionOptions::new().url(url)
}

async fn open_queue(url: &str, name: &str) -> Result<Queue> {
    let options = QueueOptions::new().connection(build_connection_options(url));
    Ok(Queue::with_options(name, options).await?)
}

/// Reads all of a queue's events, from the first.
async fn open_events(url: &str, name: &str) -> Result<QueueEvents> {
    let options = QueueEventsOptions {
        connection: build_connection_options(url),
        last_event_id: Some("0".to_owned()),
        ..QueueEventsOptions::default()
    };
    Ok(QueueEvents::with_options(name, options).await?)
}

/// The Rust client has no call that waits for one job. This discards the events of the others.
async fn wait_for_output(events: &QueueEvents, id: &str) -> Result<u64> {
    while let Some(entry) = events.next_event().await {
        match entry.event {
            QueueEvent::Completed { job_id, return_value, .. } if job_id == id => {
                return Ok(return_value.parse()?);
            }
            QueueEvent::Failed { job_id, failed_reason, .. } => {
                bail!("job {job_id} failed: {failed_reason}")
            }
            _ => {}
        }
    }
    bail!("the event stream ended before job {id} finished")
}

struct Sender {
    url: String,
    queue: Queue,
    events: OnceCell<QueueEvents>,
    load: Load,
}

impl Sender {
    async fn connect(url: &str, load: Load) -> Result<Self> {
        let queue = open_queue(url, STREAM).await?;
        if load.feature == Feature::GlobalConcurrency {
            queue.set_global_concurrency(GLOBAL_LIMIT as u64).await?;
        }
        if load.feature != Feature::Requests {
            // The Rust client has no option for the length of the event stream.
            let mut command = redis::cmd("HSET");
            command.arg(queue.keys().meta()).arg("opts.maxLenEvents").arg(0);
            command.exec_async(&mut inspector::connect(url).await?).await?;
        }
        Ok(Self { url: url.to_owned(), queue, events: OnceCell::new(), load })
    }

    fn add_bulks(&self, orders: Vec<Order>) -> impl Stream<Item = bullmq::Result<Vec<Job>>> {
        let add_bulk = |batch: Vec<Order>| {
            self.queue.add_bulk(batch.into_iter().map(|order| BulkJob::new(TYPE, order)).collect())
        };
        let batches = split_into_batches(orders, self.load.get_batch_size());
        stream::iter(batches).map(add_bulk).buffered(BULKS_IN_FLIGHT)
    }
}

#[async_trait]
impl Publisher for Sender {
    async fn publish(&self, order: Order) -> Result<()> {
        self.queue.add(TYPE, order).await?;
        Ok(())
    }

    async fn publish_all(&self, orders: Vec<Order>) -> Result<()> {
        Ok(self.add_bulks(orders).map_ok(drop).try_collect().await?)
    }
}

#[async_trait]
impl JobClient for Sender {
    async fn publish_jobs(&self, orders: Vec<Order>) -> Result<Vec<String>> {
        let list_ids = |jobs: Vec<Job>| Vec::from_iter(jobs.iter().map(|job| job.id().to_owned()));
        Ok(self.add_bulks(orders).map_ok(list_ids).try_concat().await?)
    }

    async fn read_output(&self, id: &str) -> Result<u64> {
        let job = self.queue.get_job(id).await?.context("the job has no record")?;
        Ok(job.returnvalue().parse()?)
    }

    async fn request(&self, order: Order) -> Result<u64> {
        let events = self.events.get_or_try_init(|| open_events(&self.url, STREAM)).await?;
        let job = self.queue.add(TYPE, order).await?;
        wait_for_output(events, job.id()).await
    }

    async fn run_parent(&self) -> Result<u64> {
        let events = open_events(&self.url, PARENT_STREAM).await?;
        let options = FlowProducerOptions::new().connection(build_connection_options(&self.url));
        let producer = FlowProducer::with_options(options).await?;
        let orders = Order::many(&self.load).into_iter();
        let children = orders.map(|order| FlowJob::new(TYPE, STREAM, order));
        let children = children.collect::<bullmq::Result<_>>()?;
        let flow = FlowJob::new("parent", PARENT_STREAM, ())?.children(children);
        let parent = producer.add(flow).await?;
        wait_for_output(&events, parent.job.id()).await
    }
}
