//! The application: a debit that publishes, and a handler that credits.

use ackwell::prelude::*;
use ackwell_postgres::sqlx::{self, PgConnection, PgPool};
use ackwell_postgres::{Inbox, Outbox};
use serde::{Deserialize, Serialize};

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "transfers", name = "transfer.sent")]
pub struct Transfer {
    pub from: i32,
    pub to: i32,
    pub cents: i64,
}

/// Commits the debit and the message atomically. Returns `false` if the balance is insufficient.
pub async fn send_transfer(pool: &PgPool, transfer: &Transfer) -> anyhow::Result<bool> {
    let mut tx = pool.begin().await?;
    Outbox::new().publish(&mut tx, transfer).await?;
    if add_to_balance(&mut tx, transfer.from, -transfer.cents).await? < 0 {
        tx.rollback().await?;
        return Ok(false);
    }
    tx.commit().await?;
    Ok(true)
}

/// The lease is short, so that a takeover comes soon.
#[derive(Handler)]
#[handler(message = Transfer, group = "credits", concurrency = 4, lease = "1s")]
struct Credits {
    inbox: Inbox,
}

impl Handle<Transfer> for Credits {
    async fn handle(&self, transfer: Transfer, cx: &Context) -> Outcome {
        let credit = async |tx: &mut PgConnection| {
            add_to_balance(tx, transfer.to, transfer.cents).await?;
            Ok(())
        };
        self.inbox.once(cx, credit).await
    }
}

/// Returns the new balance.
async fn add_to_balance(tx: &mut PgConnection, account: i32, cents: i64) -> sqlx::Result<i64> {
    let update = "UPDATE accounts SET cents = cents + $2 WHERE id = $1 RETURNING cents";
    sqlx::query_scalar(update).bind(account).bind(cents).fetch_one(tx).await
}

pub async fn run_worker(pool: &PgPool, client: &Client) -> ackwell::Result<()> {
    Worker::new(client).handler(Credits { inbox: Inbox::new(pool) }).run_until_signal().await
}
