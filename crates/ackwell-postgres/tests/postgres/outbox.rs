use std::assert_matches;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use ackwell::ErrorKind;
use ackwell::prelude::*;
use ackwell_postgres::{Error, Outbox, Relay, status};
use ackwell_testing::eventually;
use serde::{Deserialize, Serialize};

use crate::fixture::{Fixture, Note, run_relay};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn commit_is_sent_and_rollback_is_not() {
    let fixture = Fixture::start().await;
    let _relay = fixture.spawn_relays(1);
    let mut tx = fixture.pool.begin().await.unwrap();
    fixture.outbox.publish(&mut tx, &Note(1)).await.unwrap();
    tx.rollback().await.unwrap();

    let mut tx = fixture.pool.begin().await.unwrap();
    let mut savepoint = sqlx::Acquire::begin(&mut tx).await.unwrap();
    fixture.outbox.publish(&mut savepoint, &Note(2)).await.unwrap();
    savepoint.rollback().await.unwrap();
    let id = fixture.outbox.publish(&mut tx, &Note(3)).await.unwrap();
    tx.commit().await.unwrap();

    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [3]);
    assert_eq!(fixture.read_field("notes", "aw:id").await, [id]);
}

#[tokio::test]
async fn publish_options_and_relay_namespace_apply() {
    let mut fixture = Fixture::start().await;
    fixture.client = Client::builder(&fixture.redis.url()).namespace("eu").connect().await.unwrap();
    let mut tx = fixture.pool.begin().await.unwrap();
    for number in [1, 2] {
        let publish = fixture.outbox.publish(&mut tx, &Note(number));
        assert_eq!(publish.id("a\0'b").header("by", "ada").await.unwrap(), "a\0'b");
    }
    let urgent = fixture.outbox.publish_all(&mut tx, &[Note(3), Note(4)]);
    urgent.priority(Priority::High).await.unwrap();
    let later =
        fixture.outbox.publish(&mut tx, &Note(5)).at(SystemTime::now() + HOUR).await.unwrap();
    tx.commit().await.unwrap();

    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_field("eu:notes", "json").await, ["1"]);
    assert_eq!(fixture.read_field("eu:notes", "aw:h:by").await, ["ada"]);
    assert_eq!(fixture.read_field("{eu:notes}:high", "json").await, ["3", "4"]);
    assert!(fixture.client.cancel::<Note>(&later).await.unwrap());
}

#[tokio::test]
async fn delay_and_expiry_are_relative_to_publish_time() {
    let fixture = Fixture::start().await;
    let mut tx = fixture.pool.begin().await.unwrap();
    fixture.outbox.publish(&mut tx, &Note(1)).delay(HOUR).expires_in(HOUR * 3).await.unwrap();
    let id = fixture.outbox.publish(&mut tx, &Note(2)).delay(HOUR * 3).await.unwrap();
    tx.commit().await.unwrap();
    let published = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    fixture
        .execute_sql("UPDATE ackwell_outbox SET published_at = published_at - interval '2 hours'")
        .await;

    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1]);
    let expires: u64 = fixture.read_field("notes", "aw:expires").await[0].parse().unwrap();
    let due: u64 = fixture.query_redis(&["ZSCORE", "{notes}:timers", &format!("note\n{id}")]).await;
    for time in [expires, due] {
        assert!(Duration::from_millis(time).abs_diff(published + HOUR) < HOUR / 60, "{time}");
    }
}

#[tokio::test]
async fn invalid_message_is_rejected_without_aborting_transaction() {
    let fixture = Fixture::start().await;
    let strict = Client::builder(&fixture.redis.url()).max_payload(2).connect().await.unwrap();
    let outbox = Outbox::with_limits_of(&strict);
    let mut tx = fixture.pool.begin().await.unwrap();
    let large = outbox.publish_all(&mut tx, &[Note(1), Note(1000)]).await;
    assert_matches!(large, Err(Error::Input(error)) if error.kind() == ErrorKind::TooLarge);
    let empty_id = outbox.publish(&mut tx, &Note(2)).id("").await;
    assert_matches!(empty_id, Err(Error::Input(_)));
    outbox.publish(&mut tx, &Note(3)).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(fixture.get_waiting().await[0].rows, 1);
}

#[tokio::test]
async fn batch_is_limited_by_bytes() {
    #[derive(Message, Serialize, Deserialize)]
    #[message(stream = "files", name = "file")]
    struct File(String);

    let fixture = Fixture::start().await;
    fixture.commit_all(&[5, 3, 3, 3].map(|mib| File("x".repeat(mib << 20)))).await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.query_redis::<u64>(&["XLEN", "files"]).await, 4);
    let meta: Vec<(String, String)> = fixture.query_redis(&["HGETALL", "{files}:meta"]).await;
    let (_, last_receipt) = meta.iter().find(|(name, _)| name.starts_with("outbox:")).unwrap();
    assert_eq!(last_receipt.matches('=').count(), 1);
}

#[tokio::test]
async fn commit_wakes_relay() {
    let fixture = Fixture::start().await;
    let _relay = fixture.spawn_relays(1);
    let (mut number, mut prompt_count) = (0, 0);
    // Without a notification, each would wait for the next scan. Load delays only some.
    eventually("three commits in a row are sent within 500 ms", async || {
        number += 1;
        fixture.commit([number]).await;
        let committed = Instant::now();
        fixture.wait_until_sent().await;
        let is_prompt = committed.elapsed() < Duration::from_millis(500);
        prompt_count = if is_prompt { prompt_count + 1 } else { 0 };
        prompt_count == 3
    })
    .await;
}

#[tokio::test]
async fn only_sent_rows_past_their_retention_are_pruned() {
    let fixture = Fixture::start().await;
    let mut relay = fixture.spawn_relays(1);
    fixture.commit(0..3).await;
    fixture.wait_until_sent().await;
    relay.shutdown().await;
    fixture
        .execute_sql(
            "UPDATE ackwell_outbox_sent SET sent_at = now() - interval '2 hours'
        WHERE position < (SELECT max(position) FROM ackwell_outbox_sent)",
        )
        .await;
    let get_oldest_age =
        async || status(&fixture.pool).await.unwrap().kept_since.unwrap().elapsed().unwrap();
    assert!(get_oldest_age().await > HOUR);

    relay.spawn(run_relay(Relay::new(&fixture.pool, &fixture.client).retention(HOUR)));
    eventually("expired rows are pruned", async || get_oldest_age().await < HOUR).await;
    assert_eq!(fixture.count_rows("ackwell_outbox_sent").await, 1);
}
