//! Moves money between accounts through an outbox and an inbox, while workers, relays and Redis
//! are killed. Every balance comes out exact.
//!
//! `bank.rs` is what an application would write. `demo.rs` injects the faults and checks the
//! result.

mod bank;
mod demo;

use ackwell::Client;
use ackwell_postgres::Relay;
use ackwell_postgres::sqlx::PgPool;
use anyhow::{Result, bail};

#[tokio::main]
async fn main() -> Result<()> {
    let Some(role) = std::env::args_os().nth(1) else { return demo::run().await };
    let pool = PgPool::connect(&std::env::var("DATABASE_URL")?).await?;
    let client = Client::connect(&std::env::var("REDIS_URL")?).await?;
    match role.to_str() {
        Some("worker") => Ok(bank::run_worker(&pool, &client).await?),
        Some("relay") => Ok(Relay::new(&pool, &client).run_until_signal().await?),
        _ => bail!("usage: money [worker | relay]"),
    }
}
