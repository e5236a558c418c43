//! An outbox is relayed to one namespace, from one copy of its database.

use std::time::Duration;

use ackwell::{Client, Error, ErrorKind};
use ackwell_postgres::Relay;
use ackwell_testing::Postgres;
use sqlx::PgPool;

use crate::fixture::Fixture;

async fn run_until_refused(fixture: &Fixture) -> Error {
    let relay = Relay::new(&fixture.pool, &fixture.client);
    let error = relay.run_until(tokio::time::sleep(Duration::from_secs(30))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    error
}

/// Runs the statement that `error` quotes in backticks.
async fn apply_remedy(fixture: &Fixture, error: &Error) {
    let statement = error.to_string().split('`').nth(1).unwrap().to_owned();
    sqlx::raw_sql(sqlx::AssertSqlSafe(statement)).execute(&fixture.pool).await.unwrap();
}

#[tokio::test]
async fn relay_with_another_namespace_is_refused() {
    let mut fixture = Fixture::start().await;
    fixture.start_relay().await.shutdown().await;
    fixture.commit([1]).await;

    fixture.client = Client::builder(&fixture.redis.url()).namespace("eu").connect().await.unwrap();
    let error = run_until_refused(&fixture).await;
    assert!(error.to_string().contains(r#"namespace "eu""#), "{error}");
    assert_eq!(fixture.get_waiting().await[0].rows, 1);

    apply_remedy(&fixture, &error).await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_field("eu:notes", "json").await, ["1"]);
}

#[tokio::test]
async fn relay_on_second_live_copy_is_refused() {
    let original = Fixture::start().await;
    let mut copy = Fixture::start().await;
    copy.client = original.client.clone();
    for fixture in [&original, &copy] {
        fixture.execute_sql("UPDATE ackwell_outbox_identity SET id = md5('same')::uuid").await;
    }
    let _relay = original.start_relay().await;
    copy.commit([2]).await;
    let error = run_until_refused(&copy).await;
    original.commit([1]).await;
    original.wait_until_sent().await;
    assert_eq!(original.read_notes().await, [1]);

    apply_remedy(&copy, &error).await;
    let _copy_relay = copy.spawn_relays(1);
    copy.wait_until_sent().await;
    assert_eq!(original.read_notes().await, [1, 2]);
}

#[tokio::test]
async fn new_relay_takes_over_after_database_restart() {
    let mut postgres = Postgres::start_with(&["fsync=off"]).await.unwrap();
    let fixture = Fixture::with_pool(PgPool::connect(&postgres.url()).await.unwrap()).await;
    fixture.start_relay().await.shutdown().await;
    postgres.restart().await.unwrap();
    fixture.commit([1]).await;
    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1]);
}
