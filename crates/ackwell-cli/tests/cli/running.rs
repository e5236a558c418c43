//! Running messages, as against prefetched ones.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ackwell::prelude::*;
use ackwell_testing::eventually;
use serde_json::Value;
use tokio::sync::Notify;

use crate::app::{BillingHandler, Sale};
use crate::fixture::Fixture;

#[derive(Handler)]
#[handler(message = Sale, group = "billing")]
struct WaitingHandler(Arc<Notify>);

impl Handle<Sale> for WaitingHandler {
    async fn handle(&self, _: Sale, _: &Context) -> Outcome {
        self.0.notified().await;
        Ok(())
    }
}

async fn list_running(fixture: &Fixture) -> Vec<Value> {
    let mut pending = fixture.run("pending sales --json").await.json();
    pending.retain(|sighting| sighting["running_since"].is_string());
    pending
}

async fn count_run_records(fixture: &Fixture) -> usize {
    let mut record_count = 0;
    for partition in 0..4 {
        let key = format!("{{shop:sales#{partition}}}:group:billing");
        let fields: Vec<String> = fixture.redis(&["HKEYS", &key]).await;
        record_count += fields.iter().filter(|field| field.starts_with("runs:")).count();
    }
    record_count
}

#[tokio::test]
async fn pending_and_find_show_only_started_messages_as_running() {
    for is_ordered in [false, true] {
        let fixture = Fixture::start().await;
        let published_at = SystemTime::now() - Duration::from_millis(50);
        // One key, so that an ordered group reads both and starts the first.
        let sales = [(); 2].map(|()| Sale { n: 1, currency: "HOLD".into() });
        fixture.client.publish_all(&sales).await.unwrap();
        let _worker = BillingHandler::default().start(&fixture, |settings| {
            settings
                .ordered(is_ordered)
                .concurrency(if is_ordered { 2 } else { 1 })
                .timeout(Duration::from_secs(3600))
        });
        eventually("one message to be running", async || list_running(&fixture).await.len() == 1)
            .await;
        if is_ordered {
            fixture.wait_for_group("billing", |group| group.pending == 2).await;
        } else {
            // Another program's consumer holds the second.
            for partition in 0..4 {
                let key = format!("shop:sales#{partition}");
                let read = ["XREADGROUP", "GROUP", "billing", "other", "STREAMS", &key, ">"];
                fixture.redis::<()>(&read).await;
            }
        }

        let running = list_running(&fixture).await;
        assert_eq!(running.len(), 1, "{running:?}");
        let since = humantime::parse_rfc3339(running[0]["running_since"].as_str().unwrap());
        let since = since.unwrap();
        assert!(published_at <= since && since + Duration::from_millis(400) <= SystemTime::now());
        let table = fixture.run("pending sales").await.ok();
        assert_eq!(table.matches("running on aw:").count(), 1, "{table}");
        let id = running[0]["id"].as_str().unwrap();
        assert!(fixture.run(&format!("find sales {id}")).await.ok().contains("running on aw:"));
    }
}

#[tokio::test]
async fn run_record_is_removed_when_its_handler_ends() {
    let fixture = Fixture::start().await;
    fixture.publish_sale(1, "EUR").await;
    let release = Arc::new(Notify::new());
    let worker = Worker::new(&fixture.client).handler(WaitingHandler(release.clone()));
    tokio::spawn(worker.run_until(std::future::pending::<()>()));
    eventually("a record of the run", async || count_run_records(&fixture).await == 1).await;
    release.notify_one();
    eventually("its removal", async || count_run_records(&fixture).await == 0).await;
}

#[tokio::test]
async fn expired_run_record_is_ignored() {
    let fixture = Fixture::start_with_group().await;
    let _: () = fixture.redis(&["XADD", "shop:orders", "1-1", "type", "order"]).await;
    let read = ["XREADGROUP", "GROUP", "billing", "aw:killed", "STREAMS", "shop:orders", ">"];
    let _: () = fixture.redis(&read).await;
    for (expires_at, expected) in
        [(u64::from(u32::MAX) << 12, "1970-01-01T00:00:05.000Z"), (9, "null")]
    {
        let record = format!("{expires_at}\nmain 1-1 5000");
        let key = "{shop:orders}:group:billing";
        let _: () = fixture.redis(&["HSET", key, "runs:aw:killed", &record]).await;
        let output = fixture.run("pending orders --json").await;
        assert_eq!(output.get_field_values("/running_since"), [expected]);
    }
}
