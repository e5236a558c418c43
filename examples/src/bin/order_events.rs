//! The events of each order are handled in the order that they happened, by two workers, even when
//! one of them fails at first. Other orders do not wait for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ackwell::prelude::*;
use ackwell_examples::wait_until;
use ackwell_testing::Server;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const STAGES: [Stage; 3] = [Stage::Placed, Stage::Paid, Stage::Shipped];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Stage {
    Placed,
    Paid,
    Shipped,
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "order-events", name = "order.changed", partitions = 4)]
struct OrderChanged {
    #[message(key)]
    order: u64,
    stage: Stage,
}

#[derive(Clone, Default, Handler)]
#[handler(message = OrderChanged, group = "history", ordered, backoff = "300ms")]
struct History(Arc<Mutex<BTreeMap<u64, Vec<Stage>>>>);

impl Handle<OrderChanged> for History {
    async fn handle(&self, event: OrderChanged, cx: &Context) -> Outcome {
        let OrderChanged { order, stage } = event;
        if (order, stage, cx.attempt()) == (2, Stage::Paid, 1) {
            println!("order {order}: {stage:?} failed, so its later events wait");
            return Err("the database is busy".into());
        }
        println!("order {order}: {stage:?}");
        self.0.lock().map_err(|_| "poisoned")?.entry(order).or_default().push(stage);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start().await?;
    let client = Client::connect(&server.url()).await?;
    for stage in STAGES {
        client.publish_all(&[1, 2, 3, 4].map(|order| OrderChanged { order, stage })).await?;
    }

    let history = History::default();
    let get_stages =
        || history.0.lock().map(|all| Vec::from_iter(all.values().cloned())).unwrap_or_default();
    let run_worker = || {
        let done =
            wait_until("every event is handled", async || Ok(get_stages().concat().len() >= 12));
        Worker::new(&client).handler(history.clone()).run_until(done)
    };
    tokio::try_join!(run_worker(), run_worker())?;

    ensure!(get_stages() == [STAGES; 4], "some events were out of order: {:?}", get_stages());
    println!("Each of the 4 orders was placed, paid and shipped, in that order.");
    Ok(())
}
