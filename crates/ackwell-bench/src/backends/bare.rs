//! The fewest commands that do the work, with no delivery guarantees. Their CPU time in Redis gives
//! the server's limit, and one XADD gives the cost of a round trip.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use redis::aio::MultiplexedConnection;
use redis::{Client, Connection, cmd, pipe};
use tokio::sync::Mutex;

use super::{Backend, GROUP, Keys, Publisher, STREAM, WorkerConfig};
use crate::inspector::connect;
use crate::load::Load;
use crate::order::Order;

const BATCH: usize = 1000;
const TIMERS: &str = "timers";

/// An entry's one field is named for whether it has failed before.
const FIRST_ATTEMPT_FIELD: &str = "msgpack";
const RETRY_FIELD: &str = "again";

type Payload = Vec<u8>;
type Entry = (String, (String, Payload));

pub struct Bare;

#[async_trait]
impl Backend for Bare {
    fn name(&self) -> &'static str {
        "bare"
    }

    fn version(&self) -> String {
        "plain commands".to_owned()
    }

    fn settings(&self) -> String {
        format!(
            "pipelined XADD, XREADGROUP and XACK, and ZADD and ZPOPMIN for timers and retries, \
             {BATCH} messages at a time. The server's limit is messages ÷ Redis's CPU time for \
             these. A bare XADD is one round trip on a blocking connection"
        )
    }

    fn keys(&self, _: &Load) -> Keys {
        let stream = vec![STREAM.to_owned()];
        let timers = vec![TIMERS.to_owned()];
        Keys { ready: stream.clone(), lanes: stream, timers, ..Keys::default() }
    }

    async fn connect_publisher(&self, url: &str, load: Load) -> Result<Arc<dyn Publisher>> {
        // Blocking: an async client would add the cost of waking its tasks.
        let blocking = Mutex::new(Client::open(url)?.get_connection()?);
        let pipelined = connect(url).await?;
        Ok(Arc::new(Sender { blocking, pipelined, is_delayed: load.delay.is_some() }))
    }

    async fn consume(&self, config: WorkerConfig) -> Result<()> {
        config.stop.run_until_cancelled(work(&config)).await.unwrap_or(Ok(()))
    }
}

async fn work(WorkerConfig { url, load, counter, .. }: &WorkerConfig) -> Result<()> {
    let redis = &mut connect(url).await?;
    cmd("XGROUP").arg(&["CREATE", STREAM, GROUP, "0", "MKSTREAM"]).exec_async(redis).await?;
    let mut read = cmd("XREADGROUP");
    read.arg(&["GROUP", GROUP, "bare", "BLOCK", "1000", "COUNT"]).arg(BATCH);
    read.arg(&["STREAMS", STREAM, ">"]);
    loop {
        if load.uses_timers() {
            let due: Vec<(Payload, f64)> =
                cmd("ZPOPMIN").arg(TIMERS).arg(BATCH).query_async(redis).await?;
            add(redis, RETRY_FIELD, due.into_iter().map(|(payload, _)| payload).collect()).await?;
        }
        let reply: Option<[(String, Vec<Entry>); 1]> = read.query_async(redis).await?;
        let Some([(_, entries)]) = reply else { continue };
        let (mut ids, mut failed) = (Vec::new(), Vec::new());
        for (id, (field, payload)) in entries {
            let attempt = if field == FIRST_ATTEMPT_FIELD { 1 } else { 2 };
            let order = rmp_serde::from_slice(&payload)?;
            if counter.handle(&order, 0, attempt).await.is_err() {
                failed.push(payload);
            }
            ids.push(id);
        }
        set_timers(redis, failed).await?;
        cmd("XACK").arg(STREAM).arg(GROUP).arg(ids).exec_async(redis).await?;
    }
}

async fn add(redis: &mut MultiplexedConnection, field: &str, payloads: Vec<Payload>) -> Result<()> {
    if !payloads.is_empty() {
        let mut adds = pipe();
        for payload in payloads {
            adds.cmd("XADD").arg(STREAM).arg("*").arg(field).arg(payload);
        }
        adds.exec_async(redis).await?;
    }
    Ok(())
}

async fn set_timers(redis: &mut MultiplexedConnection, payloads: Vec<Payload>) -> Result<()> {
    if !payloads.is_empty() {
        let members: Vec<_> = payloads.into_iter().enumerate().collect();
        cmd("ZADD").arg(TIMERS).arg(members).exec_async(redis).await?;
    }
    Ok(())
}

struct Sender {
    blocking: Mutex<Connection>,
    pipelined: MultiplexedConnection,
    is_delayed: bool,
}

#[async_trait]
impl Publisher for Sender {
    async fn publish(&self, order: Order) -> Result<()> {
        let mut xadd = cmd("XADD");
        xadd.arg(STREAM).arg("*").arg(FIRST_ATTEMPT_FIELD).arg(order.encode()?);
        Ok(xadd.exec(&mut *self.blocking.lock().await)?)
    }

    async fn publish_all(&self, orders: Vec<Order>) -> Result<()> {
        let redis = &mut self.pipelined.clone();
        for batch in orders.chunks(BATCH) {
            let payloads = batch.iter().map(Order::encode).collect::<Result<_>>()?;
            match self.is_delayed {
                true => set_timers(redis, payloads).await?,
                false => add(redis, FIRST_ATTEMPT_FIELD, payloads).await?,
            }
        }
        Ok(())
    }
}
