//! Three instances each keep a cache. A broadcast drops a changed price from all of them, and an
//! instance that may have missed one clears its whole cache.

use std::collections::BTreeSet;
use std::sync::Arc;

use ackwell::prelude::*;
use ackwell_examples::wait_until;
use ackwell_testing::{Harness, redis};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "prices", name = "price.changed")]
struct PriceChanged {
    product: String,
}

#[derive(Clone, Handler)]
#[handler(message = PriceChanged, group = "caches")]
struct Cache(Arc<Mutex<BTreeSet<&'static str>>>);

impl Handle<PriceChanged> for Cache {
    async fn handle(&self, change: PriceChanged, _: &Context) -> Outcome {
        self.0.lock().await.remove(change.product.as_str());
        Ok(())
    }

    async fn missed(&self) {
        self.0.lock().await.clear();
    }
}

async fn wait_for_cache_size(count: usize, caches: &[Cache]) -> Result<()> {
    for (instance, Cache(cache)) in caches.iter().enumerate() {
        wait_until("the cache has shrunk", async || Ok(cache.lock().await.len() == count)).await?;
        println!("instance {instance} holds {:?}", cache.lock().await);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut harness = Harness::start().await?;
    let caches = [(); 3].map(|()| Cache(Arc::new(Mutex::new(["coffee", "tea"].into()))));
    for cache in &caches {
        harness.run(Worker::new(harness.client()).broadcast(cache.clone())).await?;
    }

    println!("the price of tea changes");
    harness.client().publish(&PriceChanged { product: "tea".into() }).await?;
    wait_for_cache_size(1, &caches).await?;

    println!("Redis loses its data");
    redis::cmd("FLUSHALL").exec_async(&mut harness.server().connection().await?).await?;
    wait_for_cache_size(0, &caches).await
}
