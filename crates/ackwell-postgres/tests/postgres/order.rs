use std::collections::BTreeMap;

use ackwell::prelude::*;
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use crate::fixture::{Fixture, Note};

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "counts", name = "count", format = "json", partitions = 3)]
struct Count {
    #[message(key)]
    counter: i32,
    value: i32,
}

#[tokio::test]
async fn open_transaction_blocks_no_other_and_is_sent_on_commit() {
    let fixture = Fixture::start().await;
    let _relay = fixture.spawn_relays(1);
    let mut late = fixture.pool.begin().await.unwrap();
    fixture.outbox.publish(&mut late, &Note(1)).await.unwrap();
    fixture.commit([2]).await;
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [2]);
    late.commit().await.unwrap();
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [2, 1]);
}

#[tokio::test]
async fn order_follows_commits_and_not_inserts() {
    let fixture = Fixture::start().await;
    let mut late = fixture.pool.begin().await.unwrap();
    fixture.outbox.publish(&mut late, &Note(3)).await.unwrap();
    fixture.commit([1, 2]).await;
    fixture.outbox.publish(&mut late, &Note(4)).await.unwrap();
    late.commit().await.unwrap();
    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn serializable_publishers_do_not_conflict() {
    let fixture = Fixture::start().await;
    // With statistics for a small table, the planner prefers a sequential scan.
    fixture.commit([0]).await;
    fixture.execute_sql("ANALYZE ackwell_outbox").await;
    let mut transactions = Vec::new();
    for number in 1..4 {
        let mut tx = fixture.pool.begin_with("BEGIN ISOLATION LEVEL SERIALIZABLE").await.unwrap();
        fixture.outbox.publish(&mut tx, &Note(number)).await.unwrap();
        transactions.push(tx);
    }
    for tx in transactions {
        tx.commit().await.unwrap();
    }
    assert_eq!(fixture.get_waiting().await[0].rows, 4);
}

#[tokio::test]
async fn key_order_is_preserved_while_relays_race_and_crash() {
    const COUNTER_COUNT: i32 = 5;
    const ROUND_COUNT: i32 = 40;
    const WRITER_COUNT: i32 = 4;
    let fixture = Fixture::start().await;
    fixture.execute_sql("CREATE TABLE counters (id integer PRIMARY KEY, value integer)").await;
    let count = "INSERT INTO counters VALUES ($1, 1)
        ON CONFLICT (id) DO UPDATE SET value = counters.value + 1 RETURNING value";
    let write = async |_| {
        let mut _relay = fixture.spawn_relays(1);
        for round in 0..ROUND_COUNT {
            let (mut tx, counter) = (fixture.pool.begin().await.unwrap(), round % COUNTER_COUNT);
            let value = sqlx::query_scalar(count).bind(counter).fetch_one(&mut *tx).await.unwrap();
            fixture.outbox.publish(&mut tx, &Count { counter, value }).await.unwrap();
            tx.commit().await.unwrap();
            if round % 15 == 14 {
                _relay = fixture.spawn_relays(1);
            }
        }
        fixture.wait_until_sent().await;
    };
    join_all((0..WRITER_COUNT).map(write)).await;

    let mut seen = BTreeMap::<_, Vec<_>>::new();
    for partition in 0..3 {
        for json in fixture.read_field(&format!("counts#{partition}"), "json").await {
            let Count { counter, value } = serde_json::from_str(&json).unwrap();
            seen.entry((counter, partition)).or_default().push(value);
        }
    }
    let expected: Vec<_> = (1..=WRITER_COUNT * ROUND_COUNT / COUNTER_COUNT).collect();
    assert_eq!(seen.into_values().collect::<Vec<_>>(), vec![expected; COUNTER_COUNT as usize]);
}

#[tokio::test]
async fn order_is_preserved_across_batches_and_relays() {
    let fixture = Fixture::start().await;
    fixture.commit(0..3_500).await;
    let _relays = fixture.spawn_relays(3);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, Vec::from_iter(0..3_500));
}
