//! A message fails until it becomes a dead letter. After the cause is fixed, a replay runs it
//! again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use ackwell::prelude::*;
use ackwell_examples::wait_until;
use ackwell_testing::Server;
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "orders", name = "order.placed")]
struct OrderPlaced {
    cents: u64,
}

/// A fake payment service.
#[derive(Default)]
struct Gateway {
    is_up: AtomicBool,
    /// The id of the message that it charged for.
    charged: OnceLock<String>,
}

#[derive(Handler)]
#[handler(message = OrderPlaced, group = "billing", max_attempts = 3, backoff = "200ms..1s")]
struct Billing {
    gateway: Arc<Gateway>,
}

impl Handle<OrderPlaced> for Billing {
    async fn handle(&self, order: OrderPlaced, cx: &Context) -> Outcome {
        if !self.gateway.is_up.load(Ordering::Relaxed) {
            println!("  attempt {}: failed", cx.attempt());
            return Err("the gateway is down".into());
        }
        println!("  attempt {}: charged {} cents", cx.attempt(), order.cents);
        self.gateway.charged.get_or_init(|| cx.id().to_owned());
        Ok(())
    }
}

async fn fail_and_replay(client: &Client, gateway: &Gateway) -> Result<()> {
    println!("Publishing an order while the gateway is down.");
    let published = client.publish(&OrderPlaced { cents: 4200 }).await?;

    let dead = client.dead_letters("orders", "billing");
    wait_until("the order is a dead letter", async || Ok(dead.count().await? > 0)).await?;
    let letters = dead.page(None, 10).await?;
    let [letter] = &letters[..] else { bail!("expected one dead letter, found {letters:?}") };
    let (id, reason, attempts) = (letter.id(), letter.reason(), letter.attempts());
    println!("Dead letter {id}: {reason} after {attempts} attempts: {}", letter.error());
    ensure!(reason == Reason::Failed && attempts == 3, "expected 3 failed attempts: {letter:?}");

    println!("The gateway is back. Replaying.");
    gateway.is_up.store(true, Ordering::Relaxed);
    dead.replay([letter.position()]).await?;
    wait_until("the order is charged", async || Ok(gateway.charged.get().is_some())).await?;

    ensure!(gateway.charged.get().is_some_and(|id| id == published.id()), "the id changed");
    ensure!(dead.count().await? == 0, "the dead letter is still there");
    println!("The order was handled under its first id, and no dead letter is left.");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start().await?;
    let client = Client::connect(&server.url()).await?;
    let gateway = Arc::new(Gateway::default());

    let worker = Worker::new(&client).handler(Billing { gateway: gateway.clone() });
    let mut outcome = Ok(());
    worker.run_until(async { outcome = fail_and_replay(&client, &gateway).await }).await?;
    outcome
}
