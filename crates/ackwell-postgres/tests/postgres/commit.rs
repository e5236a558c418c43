//! The outbox's effect on the application's commits.

use ackwell_postgres::{Inbox, Outbox, migrate, resend};
use ackwell_testing::{Postgres, eventually};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgPool};

use crate::fixture::{Fixture, Note};

async fn start_dedicated_server(settings: &[&str]) -> (Postgres, Fixture) {
    let postgres = Postgres::start_with(settings).await.unwrap();
    let fixture = Fixture::with_pool(PgPool::connect(&postgres.url()).await.unwrap()).await;
    (postgres, fixture)
}

#[tokio::test]
async fn commit_does_not_wait_for_another_commit() {
    let settings = ["fsync=off", "synchronous_commit=local", "synchronous_standby_names=missing"];
    let (_postgres, fixture) = start_dedicated_server(&settings).await;
    let _relay = fixture.start_relay().await;

    // This commit waits for the missing standby, and holds its locks as during a WAL flush.
    let mut slow_tx = fixture.pool.begin().await.unwrap();
    slow_tx.execute("SET LOCAL synchronous_commit = on").await.unwrap();
    fixture.outbox.publish(&mut slow_tx, &Note(1)).await.unwrap();
    let slow_commit = tokio::spawn(slow_tx.commit());
    let slow_sessions = "pg_stat_activity WHERE wait_event = 'SyncRep'";
    eventually("the commit waits", async || fixture.count_rows(slow_sessions).await == 1).await;

    let mut tx = fixture.pool.begin().await.unwrap();
    tx.execute("SET LOCAL lock_timeout = '1s'").await.unwrap();
    fixture.outbox.publish(&mut tx, &Note(2)).await.unwrap();
    tx.commit().await.unwrap();
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [2]);

    // Cancelling the wait completes the commit.
    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    fixture.execute_sql(cancel).await;
    slow_commit.await.unwrap().unwrap();
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [2, 1]);
}

#[tokio::test]
async fn commit_succeeds_after_search_path_and_role_change() {
    let fixture = Fixture::start().await;
    for change in ["SET LOCAL search_path = tenant", "SET LOCAL ROLE pg_monitor"] {
        let mut tx = fixture.pool.begin().await.unwrap();
        fixture.outbox.publish(&mut tx, &Note(2)).await.unwrap();
        fixture.commit([1]).await;
        tx.execute(change).await.unwrap();
        tx.commit().await.unwrap();
    }
    let _relay = fixture.spawn_relays(1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1, 2, 1, 2]);
}

#[tokio::test]
async fn documented_grants_are_sufficient() {
    let (_postgres, mut fixture) = start_dedicated_server(&["fsync=off"]).await;
    let manual = include_str!("../../../../docs/postgres.md");
    let grants = manual.lines().filter(|line| line.starts_with("GRANT "));
    fixture.execute_sql("CREATE ROLE producer; CREATE ROLE relay; CREATE ROLE consumer").await;
    for grant in grants {
        fixture.execute_sql(grant).await;
    }
    let options = (*fixture.pool.connect_options()).clone();
    let connect_as =
        |role| PgPoolOptions::new().connect_lazy_with(options.clone().options([("role", role)]));

    let producer_pool = connect_as("producer");
    migrate(&producer_pool).await.unwrap();
    let mut tx = producer_pool.begin().await.unwrap();
    Outbox::new().publish(&mut tx, &Note(1)).await.unwrap();
    tx.commit().await.unwrap();

    fixture.pool = connect_as("relay");
    let _relay = fixture.start_relay().await;
    fixture.wait_until_sent().await;
    assert_eq!(resend(&fixture.pool, std::time::UNIX_EPOCH, None).await.unwrap(), 1);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, [1]);

    let inbox = Inbox::new(&connect_as("consumer"));
    for _ in 0..2 {
        let cx = ackwell::Context::test().with_id("same");
        let publish_follow_up = async |_: &mut sqlx::PgConnection| {
            cx.publish(&Note(2));
            Ok(())
        };
        inbox.once(&cx, publish_follow_up).await.unwrap();
    }
}
