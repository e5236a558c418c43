//! The PostgreSQL outbox and its relay.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use ackwell::{Client, async_trait};
use ackwell_postgres::sqlx::PgPool;
use ackwell_postgres::{Outbox, Relay};
use anyhow::{Context, Result, bail};
use tokio::time::{sleep, timeout};

use super::{drain, latency, publish};
use crate::backends::{Plain, Publisher};
use crate::order::Order;
use crate::run::Run;
use crate::run_counter::PROGRESS_TIMEOUT;

/// Rows a second: into the outbox in one transaction, and then from there into Redis.
pub async fn measure_rates(run: Run) -> Result<[f64; 2]> {
    let (database, client) = connect(&run).await?;
    let written = run.measure_rate(database.publish_all(Order::many(&run.load))).await?;
    let emptied = async {
        // Redis first, because counting the outbox would slow the relay.
        while run.inspector.count(&run.keys().ready).await? < run.load.messages
            || !ackwell_postgres::status(&database.0).await?.waiting.is_empty()
        {
            sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    };
    let relayed = timeout(
        PROGRESS_TIMEOUT * 3,
        run.measure_rate(run_with_relay(&database.0, &client, emptied)),
    );
    let relayed = relayed.await.context("the relay did not finish")??;
    publish::verify_stored(&run).await?;
    drain::drain_stored(&run).await?;
    Ok([written, relayed])
}

/// Seconds at p50 from just before a transaction to its handler, with one every 10 ms.
pub async fn measure_latency(run: Run) -> Result<[f64; 1]> {
    let (database, client) = connect(&run).await?;
    let pool = database.0.clone();
    let paced = latency::measure_paced(&run, Arc::new(database), Duration::from_millis(10));
    let [p50, _] = run_with_relay(&pool, &client, paced).await?;
    Ok([p50])
}

async fn connect(run: &Run) -> Result<(Database, Client)> {
    let pool = PgPool::connect(run.address.postgres.as_deref().context("no PostgreSQL")?).await?;
    ackwell_postgres::migrate(&pool).await?;
    // A relay that was cut short may have left rows that it had sent.
    ackwell_postgres::sqlx::raw_sql("TRUNCATE ackwell_outbox, ackwell_outbox_sent")
        .execute(&pool)
        .await?;
    Ok((Database(pool), Client::connect(run.url()).await?))
}

async fn run_with_relay<T>(
    pool: &PgPool,
    client: &Client,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut relay = tokio::task::JoinSet::new();
    relay.spawn(Relay::new(pool, client).run_until(pending::<()>()));
    tokio::select! {
        done = work => done,
        Some(exit) = relay.join_next() => {
            exit??;
            bail!("the relay stopped before shutdown was requested");
        }
    }
}

struct Database(PgPool);

#[async_trait]
impl Publisher for Database {
    async fn publish(&self, order: Order) -> Result<()> {
        let mut tx = self.0.begin().await?;
        Outbox::new().publish(&mut tx, &Plain(order)).await?;
        Ok(tx.commit().await?)
    }

    async fn publish_all(&self, orders: Vec<Order>) -> Result<()> {
        let (mut tx, orders) =
            (self.0.begin().await?, Vec::from_iter(orders.into_iter().map(Plain)));
        Outbox::new().publish_all(&mut tx, &orders).await?;
        Ok(tx.commit().await?)
    }
}
