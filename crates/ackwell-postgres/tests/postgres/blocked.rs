//! A row that cannot be sent reports its error, and blocks no other stream.

use ackwell::prelude::*;
use ackwell_testing::eventually;
use serde::{Deserialize, Serialize};

use crate::fixture::{Fixture, Note};

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "others", name = "other")]
struct Other;

async fn assert_other_stream_is_relayed(fixture: &Fixture) {
    fixture.commit_all(&[Other]).await;
    let is_stored = async || fixture.query_redis::<u64>(&["XLEN", "others"]).await == 1;
    eventually("the other stream is relayed", is_stored).await;
}

#[tokio::test]
async fn rows_wait_while_stream_is_at_max_backlog() {
    let fixture = Fixture::start().await;
    fixture.client.stream("notes").set_max_backlog(3).await.unwrap();
    fixture.commit(0..5).await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_for_error("notes", "max_backlog").await;
    assert_eq!(fixture.get_waiting().await[0].rows, 2);
    assert_eq!(fixture.read_notes().await, [0, 1, 2]);
    assert_other_stream_is_relayed(&fixture).await;

    fixture.client.stream("notes").set_max_backlog(None).await.unwrap();
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn partition_count_mismatch_blocks_only_its_own_rows() {
    #[derive(Message, Serialize, Deserialize)]
    #[message(stream = "notes", name = "note", partitions = 4)]
    struct Partitioned(u32);

    let fixture = Fixture::start().await;
    fixture.client.publish(&Note(1)).await.unwrap();
    fixture.commit_all(&[Partitioned(2)]).await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_for_error("notes", "partitions = 4").await;
    fixture.commit([3]).await;
    eventually("the other rows are sent", async || fixture.read_notes().await == [1, 3]).await;
    assert_other_stream_is_relayed(&fixture).await;
}

#[tokio::test]
async fn wrong_key_type_is_reported() {
    let fixture = Fixture::start().await;
    fixture.query_redis::<()>(&["SET", "notes", "taken"]).await;
    fixture.commit([1]).await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_for_error("notes", "holds a string").await;
    assert_other_stream_is_relayed(&fixture).await;
    fixture.query_redis::<()>(&["DEL", "notes"]).await;
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1]);
}

#[tokio::test]
async fn rows_wait_while_redis_is_at_maxmemory() {
    let fixture = Fixture::start().await;
    fixture.query_redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    fixture.commit(0..3).await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_for_error("notes", "is full").await;
    fixture.query_redis::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [0, 1, 2]);
}

#[tokio::test]
async fn rows_wait_while_redis_may_evict_streams() {
    let fixture = Fixture::start().await;
    let _relay = fixture.spawn_relays(1);
    let policy = ["CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru"];
    fixture.query_redis::<()>(&policy).await;
    ackwell_testing::eventually("the client reads the policy", async || {
        !fixture.client.warnings().is_empty()
    })
    .await;
    fixture.commit(0..3).await;
    fixture.wait_for_error("notes", "may evict streams").await;
    fixture.query_redis::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]).await;
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [0, 1, 2]);
}

#[tokio::test]
async fn invalid_rows_are_quarantined_and_later_rows_are_sent() {
    let fixture = Fixture::start().await;
    fixture.commit([1]).await;
    fixture.commit_all(&[Other]).await;
    // An undecodable record, a record of another stream, and an invalid `stored_as`.
    let corrupt_rows = "INSERT INTO ackwell_outbox (queue, record) VALUES ('notes', 'garbage');
        UPDATE ackwell_outbox SET queue = 'notes' WHERE queue = 'others';
        INSERT INTO ackwell_outbox (queue, record, stored_as)
        SELECT queue, record, 'not an id' FROM ackwell_outbox ORDER BY position LIMIT 1";
    fixture.execute_sql(corrupt_rows).await;
    fixture.commit([2]).await;
    let _relay = fixture.spawn_relays(1);
    eventually("valid rows are sent", async || fixture.count_rows("ackwell_outbox").await == 3)
        .await;
    assert_eq!(fixture.read_notes().await, [1, 2]);
    fixture.wait_for_error("notes", "quarantined").await;
    assert_eq!(fixture.get_waiting().await[0].rows, 3);
}

#[tokio::test]
async fn quarantined_row_is_retried_when_a_relay_starts() {
    let fixture = Fixture::start().await;
    fixture.commit([1]).await;
    fixture.execute_sql("UPDATE ackwell_outbox SET record = 'x'::bytea || record").await;
    let mut relay = fixture.spawn_relays(1);
    fixture.wait_for_error("notes", "quarantined").await;
    relay.shutdown().await;

    fixture.execute_sql("UPDATE ackwell_outbox SET record = substring(record FROM 2)").await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1]);
}

#[tokio::test]
async fn unusual_queue_name_and_timestamp_block_no_other_row() {
    let fixture = Fixture::start().await;
    fixture.commit([1]).await;
    let corrupt_rows = r"UPDATE ackwell_outbox SET published_at = '-infinity';
        INSERT INTO ackwell_outbox (queue, record) VALUES ('it''s\', 'garbage')";
    fixture.execute_sql(corrupt_rows).await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_for_error(r"it's\", "quarantined").await;
    eventually("the note is sent", async || fixture.read_notes().await == [1]).await;
}
