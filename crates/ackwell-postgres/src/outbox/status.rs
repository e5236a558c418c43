use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sqlx::PgPool;

use crate::Result;
use crate::statement::{fetch_row, fetch_rows};

/// Subtracts numbers, since subtracting an infinite timestamp is an error.
const SELECT_WAITING: &str = "SELECT split_part(queue, '#', 1), count(*),
        date_part('epoch', clock_timestamp()) - date_part('epoch', min(published_at)), max(error)
    FROM ackwell_outbox GROUP BY 1 ORDER BY 1";

const SELECT_OLDEST_SENT: &str = "SELECT date_part('epoch', min(sent_at)) FROM ackwell_outbox_sent";

/// The contents of the outbox. From [`status`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Each stream that has unsent rows, sorted by name.
    pub waiting: Vec<Waiting>,
    /// When the oldest retained row was sent, which is the limit of [`resend`](crate::resend).
    pub kept_since: Option<SystemTime>,
}

/// A stream's rows that are committed and not yet sent, quarantined ones included.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Waiting {
    /// The stream, without a namespace.
    pub stream: String,
    /// The row count.
    pub rows: u64,
    /// The time since the oldest was published.
    pub oldest: Duration,
    /// The error of a relay that failed to send one of them.
    pub error: Option<String>,
}

/// Returns each stream's unsent rows, and the error that blocks them.
pub async fn status(pool: &PgPool) -> Result<Status> {
    let to_duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
    let mut connection = pool.acquire().await?;
    let rows: Vec<(String, i64, f64, Option<String>)> =
        fetch_rows(&mut connection, SELECT_WAITING).await?;
    let waiting = rows.into_iter().map(|(stream, row_count, age_seconds, error)| Waiting {
        stream,
        rows: row_count.unsigned_abs(),
        oldest: to_duration(age_seconds),
        error,
    });
    let (oldest_sent,): (Option<f64>,) = fetch_row(&mut connection, SELECT_OLDEST_SENT).await?;
    let kept_since = oldest_sent.map(|unix_seconds| UNIX_EPOCH + to_duration(unix_seconds));
    Ok(Status { waiting: waiting.collect(), kept_since })
}
