//! sea-streamer-redis, which carries plain bytes and has no retries.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use futures::future::try_join_all;
use sea_streamer_redis::{
    AutoCommit, AutoStreamReset, RedisConsumer, RedisConsumerOptions, RedisProducer, RedisStreamer,
    SendFuture,
};
use sea_streamer_types::{
    Buffer, Consumer, ConsumerGroup, ConsumerId, ConsumerMode, ConsumerOptions, Message, Producer,
    StreamKey, Streamer,
};

use super::{Backend, Keys, Publisher, WorkerConfig, get_locked_version, groups, streams};
use crate::load::{Feature, Load};
use crate::order::Order;

pub struct SeaStreamer;

#[async_trait]
impl Backend for SeaStreamer {
    fn name(&self) -> &'static str {
        "sea-streamer"
    }

    fn version(&self) -> String {
        get_locked_version("sea-streamer-redis")
    }

    fn settings(&self) -> String {
        "the peers' batch size, `AutoCommit::Disabled` with a commit after each batch; to publish \
         many, `send` all and then `flush`; `RealTime` for a broadcast"
            .to_owned()
    }

    fn keys(&self, load: &Load) -> Keys {
        Keys { ready: streams(load), lanes: streams(load), ..Keys::default() }
    }

    async fn connect_publisher(&self, url: &str, load: Load) -> Result<Arc<dyn Publisher>> {
        let producer = connect(url).await?.create_generic_producer(Default::default()).await?;
        Ok(Arc::new(Sender { producer, streams: stream_keys(&load)?, feature: load.feature }))
    }

    async fn consume(&self, config: WorkerConfig) -> Result<()> {
        let readers = groups(&config.load).into_iter().enumerate().map(|(group, name)| {
            let config = config.clone();
            let reader = tokio::spawn(async move {
                let consumer = join(&config, name).await?;
                // It is dropped, because `end` would wait for the blocked read.
                config.stop.run_until_cancelled(read(consumer, &config, group)).await.transpose()
            });
            async { reader.await? }
        });
        try_join_all(readers).await.map(drop)
    }
}

async fn connect(url: &str) -> Result<RedisStreamer> {
    Ok(RedisStreamer::connect(url.parse()?, Default::default()).await?)
}

fn stream_keys(load: &Load) -> Result<Vec<StreamKey>> {
    streams(load).into_iter().map(|name| Ok(StreamKey::new(name)?)).collect()
}

async fn join(
    WorkerConfig { url, load, .. }: &WorkerConfig,
    group: String,
) -> Result<RedisConsumer> {
    let mut options = RedisConsumerOptions::new(ConsumerMode::RealTime);
    if load.feature != Feature::Broadcast {
        options = RedisConsumerOptions::new(ConsumerMode::LoadBalanced);
        options
            .set_consumer_group(ConsumerGroup::new(group))?
            // Its own ids repeat within a thread and a millisecond.
            .set_consumer_id(ConsumerId::new(fastrand::u64(..).to_string()))
            .set_mkstream(true)
            // `Rolling` hands messages over one at a time, and drains several times slower.
            .set_auto_commit(AutoCommit::Disabled);
    }
    options.set_auto_stream_reset(AutoStreamReset::Earliest).set_batch_size(load.get_batch_size());
    Ok(connect(url).await?.create_consumer(&stream_keys(load)?, options).await?)
}

async fn read(mut consumer: RedisConsumer, config: &WorkerConfig, group: usize) -> Result<()> {
    let (WorkerConfig { load, counter, .. }, batch) = (config, config.load.get_batch_size());
    for count in 1_usize.. {
        let message = consumer.next().await?;
        let order: Order = match load.feature {
            Feature::Json => serde_json::from_slice(message.message().as_bytes())?,
            _ => rmp_serde::from_slice(message.message().as_bytes())?,
        };
        counter.handle(&order, group, 1).await.map_err(anyhow::Error::msg)?;
        if load.feature != Feature::Broadcast {
            consumer.ack(&message)?;
            // The last commit must come before `next`, or it would wait behind a blocking read.
            if count % batch == 0 || order.index() + 1 == load.messages || counter.is_complete() {
                consumer.commit_asap()?;
            }
        }
    }
    Ok(())
}

struct Sender {
    producer: RedisProducer,
    streams: Vec<StreamKey>,
    feature: Feature,
}

impl Sender {
    fn send(&self, order: &Order) -> Result<SendFuture> {
        let payload = match self.feature {
            Feature::Json => serde_json::to_vec(order)?,
            _ => order.encode()?,
        };
        let stream = &self.streams[order.index() % self.streams.len()];
        Ok(self.producer.send_to(stream, payload.as_slice())?)
    }
}

#[async_trait]
impl Publisher for Sender {
    async fn publish(&self, order: Order) -> Result<()> {
        self.send(&order)?.await?;
        Ok(())
    }

    async fn publish_all(&self, orders: Vec<Order>) -> Result<()> {
        for order in orders {
            // The flush confirms them all, for less than awaiting each receipt would cost.
            drop(self.send(&order)?);
        }
        Ok(self.producer.flush_immut().await?)
    }
}
