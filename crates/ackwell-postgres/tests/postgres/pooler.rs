//! PgBouncer in transaction mode, which shares each server session between its clients.

use std::time::{Duration, UNIX_EPOCH};

use ackwell::Context;
use ackwell_postgres::{Inbox, resend, resendable};
use ackwell_testing::{PgBouncer, Postgres, eventually};
use futures::future::join_all;
use sqlx::postgres::PgConnectOptions;
use sqlx::{PgPool, Row};

use crate::fixture::Fixture;

async fn start_behind_pooler(pool_size: u32) -> (Postgres, PgBouncer, Fixture) {
    let settings = ["fsync=off", "default_transaction_isolation=serializable"];
    let postgres = Postgres::start_with(&settings).await.unwrap();
    let pooler = PgBouncer::start(&postgres, pool_size).await.unwrap();
    let options: PgConnectOptions = pooler.url().parse().unwrap();
    let pool = PgPool::connect_lazy_with(options.statement_cache_capacity(0));
    (postgres, pooler, Fixture::with_pool(pool).await)
}

/// Returns the session's changed settings, channels, prepared statements and advisory locks.
async fn get_session_state(pool: &PgPool) -> Vec<String> {
    let query = "SELECT name || '=' || setting FROM pg_settings WHERE source = 'session'
            AND name NOT LIKE 'transaction%' AND name <> 'application_name'
        UNION ALL SELECT 'LISTEN ' || pg_listening_channels()
        UNION ALL SELECT statement FROM pg_prepared_statements
        UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory'";
    let rows = sqlx::raw_sql(query).fetch_all(pool).await.unwrap();
    rows.iter().map(|row| row.get(0)).collect()
}

#[tokio::test]
async fn relay_leaves_no_session_state() {
    let (_postgres, _pooler, mut fixture) = start_behind_pooler(1).await;
    let expected_state = get_session_state(&fixture.pool).await;
    let application_pool = fixture.pool.clone();
    // The relay must not depend on a disabled statement cache.
    let options = (*application_pool.connect_options()).clone().statement_cache_capacity(100);
    fixture.pool = PgPool::connect_lazy_with(options);
    let _relay = fixture.spawn_relays(1);
    fixture.pool = application_pool;

    fixture.commit(0..3).await;
    eventually("the state is checked while rows are sent", async || {
        assert_eq!(get_session_state(&fixture.pool).await, expected_state);
        fixture.get_waiting().await.is_empty()
    })
    .await;
    assert_eq!(get_session_state(&fixture.pool).await, expected_state);
    assert_eq!(fixture.read_notes().await, [0, 1, 2]);
}

#[tokio::test]
async fn outbox_and_inbox_work_across_rotating_sessions() {
    let (_postgres, _pooler, fixture) = start_behind_pooler(3).await;
    // Concurrent statements make the pooler open all of its sessions.
    join_all((0..3).map(|_| fixture.execute_sql("SELECT pg_sleep(0.3)"))).await;
    let _relays = fixture.spawn_relays(2);
    for number in 0..20 {
        fixture.commit([number]).await;
    }
    fixture.wait_until_sent().await;
    assert_eq!(resendable(&fixture.pool, UNIX_EPOCH, None).await.unwrap(), 20);
    assert_eq!(resend(&fixture.pool, UNIX_EPOCH, Some("notes")).await.unwrap(), 20);
    fixture.wait_until_sent().await;
    assert_eq!(fixture.read_notes().await, Vec::from_iter(0..20));

    let inbox = Inbox::new(&fixture.pool).retention(Duration::from_millis(1));
    inbox.once(&Context::test().with_id("expired"), async |_| Ok(())).await.unwrap();
    eventually("the expired record is pruned", async || {
        // Any call starts the pruning.
        inbox.once(&Context::test(), async |_| Err("rolled back".into())).await.unwrap_err();
        fixture.count_rows("ackwell_inbox").await == 0
    })
    .await;
}
