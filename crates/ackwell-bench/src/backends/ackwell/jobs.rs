//! Jobs and workflows.

use std::sync::Arc;
use std::time::Duration;

use ackwell::prelude::*;
use anyhow::Result;
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::settings;
use crate::backends::{GROUP, JobClient, WorkerConfig};
use crate::load::{Feature, Load};
use crate::order::Order;
use crate::run_counter::{PROGRESS_TIMEOUT, RunCounter};

const PARENT_TIMEOUT: Duration = Duration::from_mins(5);
const SUSPENSION: Duration = Duration::from_hours(24);

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "orders", name = "order.placed", output = u64)]
#[serde(transparent)]
pub struct OrderJob(pub Order);

/// Runs a child for each of the load's orders, and returns the sum of their outputs.
#[derive(Message, Serialize, Deserialize)]
#[message(stream = "parents", name = "parent", output = u64)]
struct ParentJob {
    child_count: usize,
    child_bytes: usize,
}

#[derive(Handler)]
#[handler(job = OrderJob, group = "billing")]
struct OrderJobHandler {
    counter: Arc<RunCounter>,
    suspends: bool,
}

impl HandleJob<OrderJob> for OrderJobHandler {
    async fn handle_job(&self, OrderJob(order): OrderJob, cx: &JobContext) -> Outcome<u64> {
        self.counter.handle(&order, 0, cx.attempt()).await?;
        if self.suspends {
            cx.sleep("day", SUSPENSION).await?;
        }
        Ok(order.compute_output())
    }
}

#[derive(Handler)]
#[handler(job = ParentJob, group = "billing")]
struct ParentHandler;

impl HandleJob<ParentJob> for ParentHandler {
    async fn handle_job(&self, parent: ParentJob, cx: &JobContext) -> Outcome<u64> {
        let create_child = |index| OrderJob(Order::new(index, parent.child_bytes));
        let children = cx.run_children("orders", (0..parent.child_count).map(create_child)).await?;
        let mut outputs = children.read_outputs();
        let mut sum = 0;
        while let Some(output) = outputs.next().await {
            sum += output?;
        }
        Ok(sum)
    }
}

pub fn add_handlers(worker: Worker, WorkerConfig { load, counter, .. }: &WorkerConfig) -> Worker {
    let handler =
        OrderJobHandler { counter: counter.clone(), suspends: load.feature == Feature::Suspended };
    let worker = worker.handler_with(handler, |_| settings(GROUP.to_owned(), load));
    if load.feature == Feature::Children {
        return worker.handler_with(ParentHandler, |settings| settings.timeout(PARENT_TIMEOUT));
    }
    worker
}

pub struct JobSender {
    pub client: Client,
    pub load: Load,
}

#[async_trait]
impl JobClient for JobSender {
    async fn publish_jobs(&self, orders: Vec<Order>) -> Result<Vec<String>> {
        let jobs: Vec<_> = orders.into_iter().map(OrderJob).collect();
        let published = self.client.publish_all(&jobs).await?;
        Ok(published.iter().map(|published| published.id().to_owned()).collect())
    }

    async fn read_output(&self, id: &str) -> Result<u64> {
        Ok(self.client.job::<OrderJob>(id).wait_for_output(PROGRESS_TIMEOUT).await?)
    }

    async fn request(&self, order: Order) -> Result<u64> {
        Ok(self.client.request(&OrderJob(order), PROGRESS_TIMEOUT).await?)
    }

    async fn run_parent(&self) -> Result<u64> {
        let parent = ParentJob { child_count: self.load.messages, child_bytes: self.load.bytes };
        Ok(self.client.request(&parent, PARENT_TIMEOUT).await?)
    }
}
