//! A commit is sent exactly once, under any failure.

use std::time::Duration;

use ackwell::Client;
use ackwell_postgres::Relay;
use ackwell_testing::{Postgres, Proxy, eventually};
use futures::future::join_all;
use sqlx::PgPool;

use crate::fixture::{Fixture, run_relay};

#[tokio::test]
async fn commit_is_sent_after_redis_outage() {
    let mut fixture = Fixture::start().await;
    let relay = Relay::new(&fixture.pool, &fixture.client);
    let health = relay.health();
    let _relay = tokio::spawn(run_relay(relay));
    fixture.redis.kill().await.unwrap();
    fixture.commit(0..3).await;
    fixture.wait_for_error("notes", "cannot be reached").await;
    eventually("health reports not ready", async || !health.ready()).await;

    fixture.redis.restart().await.unwrap();
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [0, 1, 2]);
    eventually("health reports ready", async || health.ready()).await;
}

#[tokio::test]
async fn relay_reconnects_after_postgres_crash() {
    let mut postgres = Postgres::start_with(&["fsync=off"]).await.unwrap();
    let fixture = Fixture::with_pool(PgPool::connect(&postgres.url()).await.unwrap()).await;
    let _relay = fixture.spawn_relays(1);
    fixture.commit([1]).await;
    fixture.wait_until_sent().await;
    postgres.restart().await.unwrap();
    fixture.commit([2]).await;
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1, 2]);
}

#[tokio::test]
async fn relay_crash_before_marking_rows_causes_no_duplicate() {
    let fixture = Fixture::start().await;
    fixture.client.stream("notes").set_id_window(Duration::from_millis(1)).await.unwrap();
    fixture.execute_sql("ALTER TABLE ackwell_outbox_sent ADD CONSTRAINT never CHECK (false)").await;
    fixture.commit(0..5).await;
    let mut crashing_relay = fixture.spawn_relays(1);
    fixture.wait_for_error("notes", "never").await;
    crashing_relay.shutdown().await;
    assert_eq!(fixture.read_notes().await, [0, 1, 2, 3, 4]);

    // Simulates a restart after the entries are trimmed and their ids have expired.
    fixture.query_redis::<()>(&["XTRIM", "notes", "MAXLEN", "0"]).await;
    fixture.query_redis::<()>(&["DEL", "{notes}:ids", "{notes}:receipts"]).await;
    fixture.execute_sql("ALTER TABLE ackwell_outbox_sent DROP CONSTRAINT never").await;
    fixture.commit([5]).await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [5]);
    assert_eq!(fixture.count_rows("ackwell_outbox_sent").await, 6);
}

#[tokio::test]
async fn lost_reply_causes_no_duplicate() {
    let mut fixture = Fixture::start().await;
    let proxy = Proxy::start(&fixture.redis).await.unwrap();
    fixture.client = Client::connect(&proxy.url()).await.unwrap();
    let _relay = fixture.spawn_relays(1);
    fixture.commit([1]).await;
    fixture.wait_until_sent().await;
    proxy.lose_reply_to("4242424242");
    fixture.commit([4_242_424_242]).await;
    fixture.wait_until_sent().await;
    assert_eq!(proxy.lost_replies(), 1);
    assert_eq!(fixture.read_notes().await, [1, 4_242_424_242]);
}

#[tokio::test]
async fn relays_that_have_read_the_same_rows_store_them_once() {
    let fixture = Fixture::start().await;
    let _relays = join_all((0..3).map(|_| fixture.start_relay())).await;
    fixture.query_redis::<()>(&["CLIENT", "PAUSE", "60000", "WRITE"]).await;
    fixture.commit(0..5).await;
    // One connection for each relay's batch, and the client's for their heartbeats.
    let blocked = async || {
        let clients: String = fixture.query_redis(&["CLIENT", "LIST"]).await;
        clients.matches("flags=b").count() >= 4
    };
    eventually("each has sent its batch", blocked).await;
    fixture.query_redis::<()>(&["CLIENT", "UNPAUSE"]).await;
    fixture.commit([5]).await;
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn database_restored_from_backup_loses_no_new_row() {
    let fixture = Fixture::start().await;
    let mut relay = fixture.spawn_relays(1);
    fixture.commit([1]).await;
    fixture.wait_until_sent().await;
    relay.shutdown().await;
    fixture.execute_sql("TRUNCATE ackwell_outbox, ackwell_outbox_sent RESTART IDENTITY").await;

    fixture.commit([2]).await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1, 2]);
}
