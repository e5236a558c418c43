use std::time::{SystemTime, UNIX_EPOCH};

use sqlx::PgPool;

use crate::Result;
use crate::statement::{execute, fetch_row, quote_literal};

/// Restores what Redis lost: requeues the rows that were sent at or after `since`, for one stream
/// or for all. Returns the row count.
///
/// A [`Relay`](crate::Relay) then sends those that Redis does not hold, with their original ids and
/// order. It cannot distinguish a lost message from one that was handled and trimmed, or from a
/// delayed one that became due or was cancelled, so it sends those too.
pub async fn resend(pool: &PgPool, since: SystemTime, stream: Option<&str>) -> Result<u64> {
    // Each row gets a new nonce, so that an earlier receipt cannot mark it as sent.
    let statement = format!(
        "WITH sent AS (
            DELETE FROM ackwell_outbox_sent WHERE {}
            RETURNING queue, position, published_at, record, stored_as)
        INSERT INTO ackwell_outbox (queue, position, published_at, record, stored_as)
        SELECT * FROM sent",
        build_condition(since, stream)
    );
    Ok(execute(&mut *pool.acquire().await?, &statement).await?)
}

/// Returns how many rows [`resend`] would requeue.
pub async fn resendable(pool: &PgPool, since: SystemTime, stream: Option<&str>) -> Result<u64> {
    let condition = build_condition(since, stream);
    let statement = format!("SELECT count(*) FROM ackwell_outbox_sent WHERE {condition}");
    let (row_count,): (i64,) = fetch_row(&mut *pool.acquire().await?, &statement).await?;
    Ok(row_count.unsigned_abs())
}

fn build_condition(since: SystemTime, stream: Option<&str>) -> String {
    let unix_seconds = since.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    // A row that Redis rejected as a duplicate was never stored, so it cannot have been lost.
    let condition = format!("sent_at >= to_timestamp({unix_seconds}) AND stored_as <> 'duplicate'");
    match stream {
        Some(name) => {
            format!("{condition} AND split_part(queue, '#', 1) = {}", quote_literal(name))
        }
        None => condition,
    }
}
