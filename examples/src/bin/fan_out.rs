//! Two groups read one stream. Each gets every message, and a retry in one never reaches the other.

use std::sync::mpsc::{self, Sender};

use ackwell::prelude::*;
use ackwell_examples::wait_until;
use ackwell_testing::Server;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const ORDERS: [u64; 3] = [1, 2, 3];

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "orders", name = "order.placed")]
struct OrderPlaced {
    id: u64,
}

#[derive(Handler)]
#[handler(message = OrderPlaced, group = "billing", backoff = "200ms")]
struct Billing {
    charged: Sender<u64>,
}

impl Handle<OrderPlaced> for Billing {
    async fn handle(&self, order: OrderPlaced, cx: &Context) -> Outcome {
        if order.id == 2 && cx.attempt() == 1 {
            println!("billing:  order {} failed, and will be retried", order.id);
            return Err("the bank is busy".into());
        }
        println!("billing:  charged order {} on attempt {}", order.id, cx.attempt());
        Ok(self.charged.send(order.id)?)
    }
}

#[derive(Handler)]
#[handler(message = OrderPlaced, group = "shipping")]
struct Shipping {
    packed: Sender<u64>,
}

impl Handle<OrderPlaced> for Shipping {
    async fn handle(&self, order: OrderPlaced, _: &Context) -> Outcome {
        println!("shipping: packed order {}", order.id);
        Ok(self.packed.send(order.id)?)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start().await?;
    let client = Client::connect(&server.url()).await?;

    // Neither group exists yet. A new group starts at the oldest entry, so both get these.
    client.publish_all(&ORDERS.map(|id| OrderPlaced { id })).await?;

    let (charged, charged_receiver) = mpsc::channel();
    let (packed, packed_receiver) = mpsc::channel();
    let worker = Worker::new(&client).handler(Billing { charged }).handler(Shipping { packed });

    let (mut charged, mut packed) = (Vec::new(), Vec::new());
    let both_done = wait_until("both groups have handled every order", async || {
        charged.extend(charged_receiver.try_iter());
        packed.extend(packed_receiver.try_iter());
        Ok(charged.len() >= ORDERS.len() && packed.len() >= ORDERS.len())
    });
    worker.run_until(both_done).await?;

    for (group, mut ids, receiver) in
        [("billing", charged, charged_receiver), ("shipping", packed, packed_receiver)]
    {
        ids.extend(receiver.try_iter());
        ids.sort_unstable();
        ensure!(ids == ORDERS, "{group} handled the orders {ids:?}, not {ORDERS:?}");
    }
    println!("Each group handled each of the {} orders once.", ORDERS.len());
    Ok(())
}
