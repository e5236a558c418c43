//! 300 buyers race for 2 products with 25 of each. The handler reads the stock, waits, and writes it
//! back with no lock, and still never oversells: a product's requests run one at a time, in the
//! order that they came, across all workers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ackwell::prelude::*;
use ackwell_examples::wait_until;
use ackwell_testing::Server;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

const PRODUCTS: [&str; 2] = ["console", "headphones"];
const STOCK_COUNT: usize = 25;
const BUYER_COUNT: usize = 300;

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "sale", name = "purchase.requested", partitions = 4)]
struct Purchase {
    #[message(key)]
    product: String,
    buyer: usize,
}

/// A fake database with plain reads and writes, and no transactions.
#[derive(Default)]
struct Store {
    winners: Mutex<HashMap<String, Vec<usize>>>,
    handled_count: AtomicUsize,
}

#[derive(Handler)]
#[handler(message = Purchase, group = "checkout", ordered)]
struct Checkout(Arc<Store>);

impl Handle<Purchase> for Checkout {
    async fn handle(&self, Purchase { product, buyer }: Purchase, _: &Context) -> Outcome {
        let mut winners = self.0.winners.lock().await.get(&product).cloned().unwrap_or_default();
        // After a crash the latest request may run again, so a buyer who has one gets no other.
        if winners.len() < STOCK_COUNT && !winners.contains(&buyer) {
            tokio::time::sleep(Duration::from_millis(2)).await;
            winners.push(buyer);
            self.0.winners.lock().await.insert(product, winners);
        }
        self.0.handled_count.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start().await?;
    let client = Client::connect(&server.url()).await?;
    let request = |buyer: usize| Purchase { product: PRODUCTS[buyer % 2].into(), buyer };
    client.publish_all(&Vec::from_iter((0..BUYER_COUNT).map(request))).await?;

    let store = Arc::new(Store::default());
    let run_worker = || {
        let all_handled = async || Ok(store.handled_count.load(Ordering::Relaxed) >= BUYER_COUNT);
        let done = wait_until("every buyer has an answer", all_handled);
        Worker::new(&client).handler(Checkout(store.clone())).run_until(done)
    };
    tokio::try_join!(run_worker(), run_worker(), run_worker())?;

    for (first, product) in PRODUCTS.into_iter().enumerate() {
        let winners = store.winners.lock().await.remove(product).unwrap_or_default();
        let earliest: Vec<_> = (first..).step_by(2).take(STOCK_COUNT).collect();
        ensure!(winners == earliest, "the {product} went to {winners:?}");
        println!("{product}: sold {} of {STOCK_COUNT}, to the first who asked", winners.len());
    }
    Ok(())
}
