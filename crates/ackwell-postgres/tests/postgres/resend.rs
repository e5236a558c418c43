use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ackwell_postgres::resend;

use crate::fixture::{Fixture, Note};

#[tokio::test]
async fn lost_messages_are_resent_with_their_ids_before_newer_rows() {
    let mut fixture = Fixture::start().await;
    let mut relay = fixture.spawn_relays(1);
    fixture.commit([0]).await;
    fixture.wait_until_sent().await;
    let since = SystemTime::now();
    let mut ids = fixture.commit(1..4).await;
    fixture.wait_until_sent().await;
    relay.shutdown().await;
    fixture.redis.restart().await.unwrap();
    ids.extend(fixture.commit([4]).await);

    assert_eq!(resend(&fixture.pool, since, Some("others")).await.unwrap(), 0);
    assert_eq!(resend(&fixture.pool, since, Some("notes")).await.unwrap(), 3);
    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1, 2, 3, 4]);
    assert_eq!(fixture.read_field("notes", "aw:id").await, ids);
}

#[tokio::test]
async fn stored_messages_are_not_duplicated() {
    let fixture = Fixture::start().await;
    let _relay = fixture.spawn_relays(1);
    fixture.commit([1]).await;
    fixture.wait_until_sent().await;
    let snapshot: Vec<u8> = fixture.query_redis(&["DUMP", "notes"]).await;
    let mut tx = fixture.pool.begin().await.unwrap();
    fixture.outbox.publish(&mut tx, &Note(2)).id("own").await.unwrap();
    fixture.outbox.publish(&mut tx, &Note(20)).id("own").await.unwrap();
    fixture.outbox.publish(&mut tx, &Note(3)).delay(Duration::from_secs(3600)).await.unwrap();
    tx.commit().await.unwrap();
    fixture.wait_until_sent().await;

    // Only the stream is rolled back: its ids and its receipt remain.
    let mut restore = ackwell_testing::redis::cmd("RESTORE");
    restore.arg("notes").arg(0).arg(snapshot).arg("REPLACE");
    restore.exec_async(&mut fixture.redis.connection().await.unwrap()).await.unwrap();
    for _ in 0..2 {
        assert_eq!(resend(&fixture.pool, UNIX_EPOCH, None).await.unwrap(), 3);
        fixture.wait_until_sent().await;
        assert_eq!(fixture.read_notes().await, [1, 2]);
        assert_eq!(fixture.query_redis::<u64>(&["ZCARD", "{notes}:timers"]).await, 1);
    }

    fixture.query_redis::<()>(&["FLUSHALL"]).await;
    resend(&fixture.pool, UNIX_EPOCH, None).await.unwrap();
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1, 2]);
    assert_eq!(fixture.query_redis::<u64>(&["ZCARD", "{notes}:timers"]).await, 1);
}
