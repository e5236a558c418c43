use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

use ackwell::prelude::*;
use ackwell_postgres::{Outbox, Relay, Waiting, migrate, status};
use ackwell_testing::redis::{self, FromRedisValue};
use ackwell_testing::{Postgres, Server, eventually};
use serde::{Deserialize, Serialize};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, PgPool, Row};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "notes", name = "note", format = "json")]
pub struct Note(pub u32);

pub type Fields = HashMap<String, String>;

/// Creates a schema on the server that the tests share, and returns a pool that uses it.
pub async fn create_empty_schema() -> PgPool {
    static SERVER: OnceCell<Postgres> = OnceCell::const_new();
    static SCHEMA_COUNT: AtomicU32 = AtomicU32::new(0);
    let start = async || Postgres::start_with(&["fsync=off", "max_connections=500"]).await.unwrap();
    let options: PgConnectOptions = SERVER.get_or_init(start).await.url().parse().unwrap();
    let schema = format!("test{}", SCHEMA_COUNT.fetch_add(1, Ordering::Relaxed));
    let pool = PgPoolOptions::new().connect_lazy_with(options.options([("search_path", &schema)]));
    sqlx::query(AssertSqlSafe(format!("CREATE SCHEMA {schema}"))).execute(&pool).await.unwrap();
    pool
}

pub struct Fixture {
    pub pool: PgPool,
    pub redis: Server,
    pub client: Client,
    pub outbox: Outbox,
}

impl Fixture {
    pub async fn start() -> Self {
        Self::with_pool(create_empty_schema().await).await
    }

    pub async fn with_pool(pool: PgPool) -> Self {
        migrate(&pool).await.unwrap();
        let redis = Server::start().await.unwrap();
        let client = Client::connect(&redis.url()).await.unwrap();
        Self { pool, redis, client, outbox: Outbox::new() }
    }

    /// Dropping the set aborts them, as a crash would.
    pub fn spawn_relays(&self, count: usize) -> JoinSet<()> {
        (0..count).map(|_| run_relay(Relay::new(&self.pool, &self.client))).collect()
    }

    /// Spawns a relay, and waits until it is ready.
    pub async fn start_relay(&self) -> JoinSet<()> {
        let relay = Relay::new(&self.pool, &self.client);
        let health = relay.health();
        let task = JoinSet::from_iter([run_relay(relay)]);
        eventually("the relay is ready", async || health.ready()).await;
        task
    }

    pub async fn commit(&self, numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
        self.commit_all(&numbers.into_iter().map(Note).collect::<Vec<_>>()).await
    }

    pub async fn commit_all(&self, messages: &[impl Message]) -> Vec<String> {
        let mut tx = self.pool.begin().await.unwrap();
        let ids = self.outbox.publish_all(&mut tx, messages).await.unwrap();
        tx.commit().await.unwrap();
        ids
    }

    pub async fn get_waiting(&self) -> Vec<Waiting> {
        status(&self.pool).await.unwrap().waiting
    }

    pub async fn wait_until_sent(&self) {
        eventually("the outbox is empty", async || self.get_waiting().await.is_empty()).await;
    }

    /// Waits until the stream's status shows an error with this text.
    pub async fn wait_for_error(&self, stream: &str, text: &str) {
        let has_error = |waiting: &Waiting| {
            waiting.stream == stream && waiting.error.as_ref().is_some_and(|e| e.contains(text))
        };
        eventually(text, async || self.get_waiting().await.iter().any(has_error)).await;
    }

    pub async fn execute_sql(&self, statements: &'static str) {
        sqlx::raw_sql(statements).execute(&self.pool).await.unwrap();
    }

    pub async fn count_rows(&self, table: &str) -> i64 {
        let query = AssertSqlSafe(format!("SELECT count(*) FROM {table}"));
        sqlx::raw_sql(query).fetch_one(&self.pool).await.unwrap().get(0)
    }

    pub async fn query_redis<T: FromRedisValue>(&self, arguments: &[&str]) -> T {
        query_redis(&self.redis, arguments).await
    }

    pub async fn read_entries(&self, key: &str) -> Vec<Fields> {
        let entries: Vec<(String, Fields)> = self.query_redis(&["XRANGE", key, "-", "+"]).await;
        entries.into_iter().map(|(_, fields)| fields).collect()
    }

    pub async fn read_field(&self, key: &str, name: &str) -> Vec<String> {
        self.read_entries(key).await.iter().map(|fields| fields[name].clone()).collect()
    }

    /// Returns the notes in Redis, in stream order.
    pub async fn read_notes(&self) -> Vec<u32> {
        self.read_field("notes", "json").await.iter().map(|note| note.parse().unwrap()).collect()
    }
}

pub async fn query_redis<T: FromRedisValue>(server: &Server, arguments: &[&str]) -> T {
    let mut connection = server.connection().await.unwrap();
    redis::cmd(arguments[0]).arg(&arguments[1..]).query_async(&mut connection).await.unwrap()
}

pub async fn run_relay(relay: Relay) {
    relay.run_until(std::future::pending::<()>()).await.unwrap();
}
