//! chasquimq, which encodes an order itself: without field names, inside its own envelope.

use std::sync::Arc;
use std::{io, iter};

use anyhow::{Context, Result};
use async_trait::async_trait;
use chasquimq::producer::{delayed_key, dlq_key, stream_key};
use chasquimq::{
    Bytes, Consumer, ConsumerConfig, HandlerError, Job, Producer, ProducerConfig, RetryConfig,
};
use futures::future::try_join_all;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::{BACKOFF, Backend, GROUP, JobClient, Keys, Publisher, WorkerConfig, streams};
use crate::load::{Feature, Load};
use crate::order::{Order, distribute, split_into_batches};

const BULKS_IN_FLIGHT: usize = 4;
const POOL_SIZE: usize = 2;
const CONCURRENCY: usize = 256;

/// By default it drops unread messages once a stream holds a million.
const NO_TRIM: u64 = u32::MAX as u64;

const PUBLISH_ERROR: &str = "chasquimq could not publish (it needs Redis 8.6 or later)";

pub struct Chasquimq {
    /// How often it looks for due timers.
    poll_ms: u64,
}

impl Chasquimq {
    pub const TUNED: Self = Self { poll_ms: 10 };
    pub const DEFAULT_POLL: Self = Self { poll_ms: 100 };

    fn consumer_config(&self, queue_name: String, load: &Load) -> ConsumerConfig {
        let share = CONCURRENCY.div_ceil(load.streams * load.workers).max(16);
        ConsumerConfig {
            queue_name,
            group: GROUP.to_owned(),
            batch: load.get_batch_size(),
            ack_batch: load.get_batch_size(),
            // Its last acks would wait 5 ms, which shows in a short run.
            ack_idle_ms: 1,
            concurrency: load.concurrency.unwrap_or(share),
            max_payload_bytes: usize::MAX,
            events_enabled: false,
            run_scheduler: false,
            retry: RetryConfig {
                initial_backoff_ms: BACKOFF.as_millis() as u64,
                jitter_ms: 0,
                ..Default::default()
            },
            store_results: load.feature.has_outputs(),
            result_batch: load.get_batch_size(),
            result_idle_ms: 1,
            delayed_enabled: load.uses_timers(),
            delayed_poll_interval_ms: self.poll_ms,
            delayed_promote_batch: load.get_batch_size(),
            delayed_max_stream_len: NO_TRIM,
            ..Default::default()
        }
    }
}

#[async_trait]
impl Backend for Chasquimq {
    fn name(&self) -> &'static str {
        "chasquimq"
    }

    fn settings(&self) -> String {
        format!(
            "`batch`, `ack_batch`, `result_batch` and `delayed_promote_batch` at the peers' batch \
             size, `ack_idle_ms` and `result_idle_ms` 1, \
             `concurrency` {CONCURRENCY} in all, `pool_size` {POOL_SIZE}, events \
             and scheduler off; to publish many, {BULKS_IN_FLIGHT} `add_bulk` calls in flight; the \
             promoter runs only for retries and timers, with a backoff of {BACKOFF:?}, polling \
             every {}ms. It stores a message without field names, inside its own envelope",
            self.poll_ms
        )
    }

    fn keys(&self, load: &Load) -> Keys {
        let each = |key: fn(&str) -> String| streams(load).iter().map(|name| key(name)).collect();
        Keys {
            ready: each(stream_key),
            lanes: each(stream_key),
            timers: each(delayed_key),
            expected_empty: each(dlq_key),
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
        let consumers = streams(&load).into_iter().map(|queue| {
            let counter = counter.clone();
            let handle = move |job: Job<Order>| {
                let outcome = counter.handle(&job.payload, 0, job.attempt + 1);
                let outcome = outcome.map_err(|text| HandlerError::new(io::Error::other(text)));
                let output = load.feature.has_outputs().then(|| job.payload.compute_output());
                outcome.map_ok(move |()| {
                    output
                        .map(|output| Bytes::copy_from_slice(&output.to_be_bytes()))
                        .unwrap_or_default()
                })
            };
            let consumer = Consumer::new(url.clone(), self.consumer_config(queue, &load));
            tokio::spawn(consumer.run(handle, stop.clone()))
        });
        try_join_all(consumers).await?.into_iter().try_for_each(|exit| Ok(exit?))
    }
}

/// A producer for each stream.
struct Sender {
    producers: Vec<Producer<Order>>,
    load: Load,
}

impl Sender {
    async fn connect(url: &str, load: Load) -> Result<Self> {
        let mut producers = Vec::new();
        for queue_name in streams(&load) {
            let config = ProducerConfig {
                queue_name,
                pool_size: POOL_SIZE.div_ceil(load.streams),
                max_stream_len: NO_TRIM,
                ..Default::default()
            };
            producers.push(Producer::connect(url, config).await?);
        }
        Ok(Self { producers, load })
    }

    async fn add_bulks(&self, producer: &Producer<Order>, orders: Vec<Order>) -> Result<()> {
        stream::iter(split_into_batches(orders, self.load.get_batch_size()))
            // With no delay, this is `add_bulk`.
            .map(|bulk| producer.add_in_bulk(self.load.delay.unwrap_or_default(), bulk))
            .buffer_unordered(BULKS_IN_FLIGHT)
            .try_for_each(|_ids| async { Ok(()) })
            .await
            .context(PUBLISH_ERROR)
    }
}

#[async_trait]
impl Publisher for Sender {
    async fn publish(&self, order: Order) -> Result<()> {
        let producer = &self.producers[order.index() % self.producers.len()];
        let added = match (self.load.delay, self.load.feature) {
            (Some(delay), _) => producer.add_in(delay, order).await,
            (None, Feature::Ids) => producer.add_with_id(order.index().to_string(), order).await,
            (None, _) => producer.add(order).await,
        };
        added.map(drop).context(PUBLISH_ERROR)
    }

    async fn publish_all(&self, orders: Vec<Order>) -> Result<()> {
        let shares = iter::zip(&self.producers, distribute(orders, self.producers.len()));
        let sends: Vec<_> = shares.map(|(to, share)| self.add_bulks(to, share)).collect();
        try_join_all(sends).await.map(drop)
    }
}

#[async_trait]
impl JobClient for Sender {
    async fn publish_jobs(&self, orders: Vec<Order>) -> Result<Vec<String>> {
        stream::iter(split_into_batches(orders, self.load.get_batch_size()))
            .map(|bulk| self.producers[0].add_bulk(bulk))
            .buffered(BULKS_IN_FLIGHT)
            .try_concat()
            .await
            .context(PUBLISH_ERROR)
    }

    async fn read_output(&self, id: &str) -> Result<u64> {
        let output = self.producers[0].get_result(&id.to_owned()).await?;
        Ok(u64::from_be_bytes(output.context("no result is stored")?[..].try_into()?))
    }
}
