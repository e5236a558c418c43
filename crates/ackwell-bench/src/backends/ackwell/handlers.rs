//! The handlers.

use std::marker::PhantomData;
use std::sync::Arc;

use ackwell::Routes;
use ackwell::prelude::*;

use super::messages::{OrderMessage, Plain, Shipment};
use crate::backends::{GROUP, WorkerConfig};
use crate::load::Feature;
use crate::run_counter::RunCounter;

pub struct CountingHandler<M> {
    counter: Arc<RunCounter>,
    group: usize,
    publishes_follow_ups: bool,
    message: PhantomData<M>,
}

impl<M> CountingHandler<M> {
    pub fn new(config: &WorkerConfig, group: usize) -> Self {
        let publishes_follow_ups = config.load.feature == Feature::FollowUps;
        Self { counter: config.counter.clone(), group, publishes_follow_ups, message: PhantomData }
    }
}

impl<M: OrderMessage> Handler for CountingHandler<M> {
    fn settings() -> Settings {
        Settings::new(GROUP)
    }

    fn routes(routes: &mut Routes<Self>) {
        routes.message::<M>();
    }
}

impl<M: OrderMessage> Handle<M> for CountingHandler<M> {
    async fn handle(&self, message: M, cx: &Context) -> Outcome {
        if self.publishes_follow_ups {
            cx.publish(&Shipment(message.order().clone()));
        }
        Ok(self.counter.handle(message.order(), self.group, cx.attempt()).await?)
    }
}

#[derive(Handler)]
#[handler(message = Plain, group = "billing", batch = 100)]
pub struct CountingBatchHandler(pub Arc<RunCounter>);

impl HandleBatch<Plain> for CountingBatchHandler {
    async fn handle_batch(&self, batch: &[Delivery<Plain>]) -> Outcome {
        for delivery in batch {
            self.0.handle(delivery.order(), 0, delivery.context().attempt()).await?;
        }
        Ok(())
    }
}
