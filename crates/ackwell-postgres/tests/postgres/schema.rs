use std::assert_matches;
use std::future::pending;

use ackwell::{Client, ErrorKind};
use ackwell_postgres::{Error, Outbox, Relay, migrate};
use ackwell_testing::Server;
use futures::future::try_join_all;
use sqlx::PgPool;

use crate::fixture::{Fixture, Note, create_empty_schema};

async fn list_tables(pool: &PgPool) -> Vec<String> {
    let tables = "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()";
    sqlx::query_scalar(tables).fetch_all(pool).await.unwrap()
}

#[tokio::test]
async fn concurrent_migrations_create_only_ackwell_tables() {
    let pool = create_empty_schema().await;
    try_join_all((0..4).map(|_| migrate(&pool))).await.unwrap();
    let tables = list_tables(&pool).await;
    assert_eq!(tables.len(), 5);
    assert!(tables.iter().all(|table| table.starts_with("ackwell_")), "{tables:?}");
}

#[tokio::test]
async fn migration_resumes_from_version_applied_by_another_tool() {
    let pool = create_empty_schema().await;
    sqlx::raw_sql(include_str!("../../migrations/0001_outbox.sql")).execute(&pool).await.unwrap();
    migrate(&pool).await.unwrap();
    assert!(list_tables(&pool).await.contains(&"ackwell_inbox".into()));
}

#[tokio::test]
async fn missing_tables_error_names_the_remedy() {
    let (pool, redis) = (create_empty_schema().await, Server::start().await.unwrap());
    let published = Outbox::new().publish(&mut pool.begin().await.unwrap(), &Note(1)).await;
    assert_matches!(published, Err(Error::NotMigrated));
    let client = Client::connect(&redis.url()).await.unwrap();
    let error = Relay::new(&pool, &client).run_until(pending::<()>()).await.unwrap_err();
    assert!(error.to_string().contains("ackwell_postgres::migrate"), "{error}");
}

#[tokio::test]
async fn wrong_password_ends_relay_and_is_redacted() {
    let fixture = Fixture::start().await;
    let pool =
        PgPool::connect_lazy_with((*fixture.pool.connect_options()).clone().password("hunter2"));
    let relay = Relay::new(&pool, &fixture.client);
    let debug_output = format!("{relay:?} {:?}", ackwell_postgres::Inbox::new(&pool));
    let error = relay.run_until(pending::<()>()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Authentication);
    assert!(!format!("{debug_output} {error:?}").contains("hunter2"));
}
