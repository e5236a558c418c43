//! Follow-ups whose stream has another partition count than their type declares.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use ackwell::prelude::*;
use ackwell_testing::eventually;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::app::Sale;
use crate::fixture::Fixture;

const UNDELIVERABLE_KEY: &str = "{shop:orders}:undeliverable:billing";

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "orders", name = "order")]
struct Order(u32);

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "receipts", name = "receipt")]
struct Receipt(u32);

#[derive(Handler)]
#[handler(message = Order, group = "billing")]
struct PublishingHandler;

impl Handle<Order> for PublishingHandler {
    async fn handle(&self, Order(n): Order, cx: &Context) -> Outcome {
        cx.publish(&Sale { n, currency: "EUR".into() }).id(format!("sale-{n}"));
        cx.publish(&Receipt(n));
        Ok(())
    }
}

/// Starts a worker, and waits until the sales of two orders are dead letters.
async fn start_with_undeliverable_follow_ups() -> Fixture {
    let fixture = Fixture::start_with_group().await;
    fixture.run("group create orders shipping").await.ok();
    fixture.run("group create sales audit --partitions 2").await.ok();
    let worker = Worker::new(&fixture.client).handler(PublishingHandler);
    tokio::spawn(worker.run_until(std::future::pending::<()>()));
    for n in 1..=2 {
        fixture.client.publish(&Order(n)).await.unwrap();
        eventually("the sale is a dead letter, and the receipt is delivered", async || {
            count_undeliverable(&fixture).await == n
                && fixture.redis::<u32>(&["XLEN", "shop:receipts"]).await == n
        })
        .await;
    }
    fixture
}

async fn count_undeliverable(fixture: &Fixture) -> u32 {
    fixture.redis(&["ZCARD", UNDELIVERABLE_KEY]).await
}

#[tokio::test]
async fn undeliverable_follow_up_is_shown_with_its_destination() {
    let fixture = start_with_undeliverable_follow_ups().await;
    let letter = fixture.run("dead export orders -g billing").await.json().remove(0);
    assert_eq!(
        json!([letter["reason"], letter["destination"], letter["type"], letter["payload"]]),
        json!(["undeliverable", "sales", "sale", { "n": 1, "currency": "EUR" }])
    );
    let list = fixture.run("dead list orders -g billing").await.ok();
    assert!(list.contains("sale (to sales)") && list.contains(r#""currency":"EUR""#), "{list}");
    let details = fixture.run("dead show orders -g billing").await.ok();
    assert!(details.contains("to stream  sales"), "{details}");
    // The stream's other groups never had it.
    let groups = fixture.run("find orders sale-1 --json").await.get_field_values("/group");
    assert_eq!(groups, ["billing"]);
}

#[tokio::test]
async fn replay_delivers_an_undeliverable_follow_up_once_and_purge_removes_it() {
    let fixture = start_with_undeliverable_follow_ups().await;
    let repair = fixture.run("dead replay orders -g billing --id sale-1 --payload 1").await;
    repair.assert_error("undeliverable follow-up cannot be replaced");
    assert_eq!(count_undeliverable(&fixture).await, 2);

    fixture.run("dead replay orders -g billing --id sale-1").await.ok();
    assert_eq!(count_undeliverable(&fixture).await, 1);
    eventually("the outbox is empty", async || {
        fixture.redis::<u32>(&["XLEN", "{shop:orders}:outbox:billing"]).await == 0
    })
    .await;
    assert_eq!(fixture.get_group_status("sales", "audit").await["backlog"], 1);
    let found = fixture.run("find sales sale-1 --json").await;
    assert_eq!(found.get_field_values("/message/payload/n"), ["1"]);
    assert_eq!(fixture.redis::<u32>(&["XLEN", "{shop:orders}:retry:billing"]).await, 0);

    fixture.run("dead purge orders -g billing --id sale-2 --yes").await.ok();
    assert_eq!(count_undeliverable(&fixture).await, 0);
    assert_eq!(fixture.get_group_status("orders", "billing").await["dead"], 0);
    assert_eq!(fixture.get_group_status("sales", "audit").await["backlog"], 1);
}

#[tokio::test]
async fn replayed_follow_up_is_kept_until_its_cause_is_repaired() {
    let fixture = start_with_undeliverable_follow_ups().await;
    fixture.run("dead purge orders -g billing --reason undeliverable --yes").await.ok();
    let _: () = fixture.redis(&["SET", "shop:receipts", "text"]).await;
    fixture.client.publish(&Order(3)).await.unwrap();
    eventually("both are dead letters", async || count_undeliverable(&fixture).await == 2).await;

    let replay = "dead replay orders -g billing --type receipt";
    fixture.run(replay).await.ok();
    eventually("it is a dead letter again", async || count_undeliverable(&fixture).await == 2)
        .await;
    let _: () = fixture.redis(&["DEL", "shop:receipts"]).await;
    fixture.run(replay).await.ok();
    eventually("the outbox is empty", async || {
        fixture.redis::<u32>(&["XLEN", "{shop:orders}:outbox:billing"]).await == 0
    })
    .await;
    assert_eq!(fixture.redis::<u32>(&["XLEN", "shop:receipts"]).await, 1);
    assert_eq!(count_undeliverable(&fixture).await, 1);
}
