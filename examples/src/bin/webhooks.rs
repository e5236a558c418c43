//! Sends webhooks for many tenants from one stream. A busy tenant does not delay the others, a 429
//! pauses only its tenant, and an outage makes no dead letter. The harness skips the waiting.

use std::sync::Mutex;
use std::time::Duration;

use ackwell::inspect::Inspector;
use ackwell::prelude::*;
use ackwell_testing::Harness;
use anyhow::Result;
use serde::{Deserialize, Serialize};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "webhooks", name = "webhook")]
struct Webhook {
    #[message(key)]
    tenant: String,
    event: u32,
}

/// The response of a fake HTTP client.
enum Response {
    Ok,
    TooManyRequests { retry_after: Duration },
    Gone,
}

/// `age` is the time since the demonstration began.
async fn post(webhook: &Webhook, age: Duration) -> std::io::Result<Response> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    match webhook.tenant.as_str() {
        "strict" if age < 2 * MINUTE => Ok(Response::TooManyRequests { retry_after: 2 * MINUTE }),
        "offline" if age < MINUTE => Err(std::io::ErrorKind::ConnectionRefused.into()),
        "closed" => Ok(Response::Gone),
        _ => Ok(Response::Ok),
    }
}

#[derive(Default, Handler)]
#[handler(message = Webhook, group = "senders", max_attempts = 2, timeout = "10s")]
#[handler(global_concurrency = 100, concurrency_per_key = 5, circuit_breaker_per_key)]
struct Sender {
    delivered_tenants: Mutex<Vec<String>>,
}

impl Handle<Webhook> for Sender {
    async fn handle(&self, webhook: Webhook, cx: &Context) -> Outcome {
        match post(&webhook, cx.age()).await? {
            Response::Ok => {
                self.report_delivery(webhook, cx.age());
                Ok(())
            }
            Response::TooManyRequests { retry_after } => {
                Err(Failure::pause_key(retry_after, "429 Too Many Requests"))
            }
            Response::Gone => Err(Failure::permanent("410 Gone")),
        }
    }
}

impl Sender {
    /// Prints a tenant's last delivery.
    fn report_delivery(&self, Webhook { tenant, .. }: Webhook, age: Duration) {
        let Ok(mut tenants) = self.delivered_tenants.lock() else { return };
        tenants.push(tenant.clone());
        let count = tenants.iter().filter(|other| **other == tenant).count() as u32;
        if EVENT_COUNTS.contains(&(&tenant, count)) {
            println!("{tenant} got all its {count} events after {} s", age.as_secs());
        }
    }
}

const EVENT_COUNTS: [(&str, u32); 5] =
    [("busy", 500), ("quiet", 2), ("strict", 10), ("offline", 20), ("closed", 1)];

#[tokio::main]
async fn main() -> Result<()> {
    let mut harness = Harness::start().await?;
    for (tenant, count) in EVENT_COUNTS {
        let webhooks = (0..count).map(|event| Webhook { tenant: tenant.into(), event });
        harness.client().publish_all(&Vec::from_iter(webhooks)).await?;
    }
    harness.run(Worker::new(harness.client()).handler(Sender::default())).await?;
    harness.drain().await?;

    // `ackwell key list webhooks senders` prints the same.
    for handler in Inspector::new(harness.client()).list_keys("webhooks", "senders").await? {
        for key in handler.keys {
            if let Some(reason) = key.waits_for {
                println!("{} waits for {reason:?}, with {} deferred", key.key, key.deferred);
            }
        }
    }
    harness.advance(3 * MINUTE).await?;
    for letter in harness.dead_letters("webhooks", "senders").await? {
        println!("gave up on {}: {}", letter.key().unwrap_or_default(), letter.error());
    }
    Ok(())
}
