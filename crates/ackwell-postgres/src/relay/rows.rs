//! A sender's SQL statements.

use std::sync::Arc;

use ackwell_store::format::{OutboxReceipt, OutboxRowId};

use super::connections::Connections;
use crate::Result;
use crate::queue::QUARANTINE_SUFFIX;
use crate::statement::quote_literal;

/// A batch ends with the row that takes it past this size.
const MAX_BATCH_BYTES: usize = 4 << 20;

pub(super) struct Row {
    pub id: OutboxRowId,
    /// The result of an earlier send, for a row that `resend` has requeued.
    pub stored_as: Option<String>,
    pub record: Vec<u8>,
    pub age_ms: u64,
}

/// The unsent rows of one queue.
pub(super) struct QueueRows {
    queue_literal: String,
    quarantine_literal: String,
    connections: Arc<Connections>,
}

impl QueueRows {
    pub fn new(queue: &str, connections: Arc<Connections>) -> Self {
        let quarantine_literal = quote_literal(&format!("{queue}{QUARANTINE_SUFFIX}"));
        Self { queue_literal: quote_literal(queue), quarantine_literal, connections }
    }

    /// Returns the first rows. There is no cursor, so a row that commits late is not skipped.
    pub async fn fetch_batch(&self, max_row_count: usize) -> Result<Vec<Row>> {
        let queue = &self.queue_literal;
        // `octet_length` does not read a TOASTed record. The age is clamped for infinite timestamps.
        let statement = format!(
            "SELECT position, nonce, stored_as, record, floor(least(greatest(
                date_part('epoch', clock_timestamp()) - date_part('epoch', published_at), 0), 1e12)
                * 1000)::bigint
            FROM (
                SELECT *, sum(octet_length(record))
                    OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS total_bytes
                FROM ackwell_outbox WHERE queue = {queue}
                ORDER BY position LIMIT {max_row_count}) AS head
            WHERE total_bytes - octet_length(record) < {MAX_BATCH_BYTES} ORDER BY position"
        );
        let rows: Vec<(_, _, _, _, i64)> = self.connections.fetch_rows(&statement).await?;
        let rows = rows.into_iter().map(|(position, nonce, stored_as, record, age_ms)| Row {
            id: OutboxRowId { position, nonce },
            stored_as,
            record,
            age_ms: age_ms.unsigned_abs(),
        });
        Ok(rows.collect())
    }

    /// Moves the rows of `receipt` to `ackwell_outbox_sent`. It is idempotent, and relays may race.
    pub async fn mark_sent(&self, receipt: &OutboxReceipt) -> Result<()> {
        let rows = &receipt.rows;
        let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return Ok(()) };
        let (first_position, last_position) = (first.id.position, last.id.position);
        let positions = join_with_commas(rows.iter().map(|row| row.id.position));
        let nonces = join_with_commas(rows.iter().map(|row| row.id.nonce));
        // A receipt is split at spaces, so no value contains one.
        let results: Vec<_> = rows.iter().map(|row| row.stored_as.as_str()).collect();
        let results = quote_literal(&results.join(" "));
        let (queue, quarantine) = (&self.queue_literal, &self.quarantine_literal);
        // An older relay may have quarantined a row that a newer one has stored. The position range
        // bounds the index scan.
        let statement = format!(
            "WITH sent AS (
                DELETE FROM ackwell_outbox AS waiting
                USING unnest('{{{positions}}}'::bigint[], '{{{nonces}}}'::bigint[],
                    string_to_array({results}, ' ')) AS stored (position, nonce, stored_as)
                WHERE queue IN ({queue}, {quarantine})
                    AND waiting.position BETWEEN {first_position} AND {last_position}
                    AND (waiting.position, waiting.nonce) = (stored.position, stored.nonce)
                RETURNING waiting.position, published_at, record, stored.stored_as)
            INSERT INTO ackwell_outbox_sent (queue, position, published_at, record, stored_as)
            SELECT {queue}, * FROM sent"
        );
        self.connections.execute(&statement).await.map(drop)
    }

    /// Moves the rows at `positions` out of the queue, with `error` for `status`.
    pub async fn quarantine_rows(&self, positions: &[i64], error: &str) -> Result<()> {
        let (queue, quarantine) = (&self.queue_literal, &self.quarantine_literal);
        let statement = format!(
            "UPDATE ackwell_outbox SET queue = {quarantine}, error = {}
            WHERE queue = {queue} AND position = ANY ('{{{}}}'::bigint[])",
            quote_literal(error),
            join_with_commas(positions.iter().copied()),
        );
        self.connections.execute(&statement).await.map(drop)
    }

    /// Records `error` on the first row, for `status`. Sending that row clears it.
    pub async fn record_error(&self, error: &str) -> Result<()> {
        let (queue, error) = (&self.queue_literal, quote_literal(error));
        let statement = format!(
            "UPDATE ackwell_outbox SET error = {error}
            WHERE queue = {queue} AND error IS DISTINCT FROM {error}
                AND position = (SELECT min(position) FROM ackwell_outbox WHERE queue = {queue})"
        );
        self.connections.execute(&statement).await.map(drop)
    }
}

fn join_with_commas(numbers: impl Iterator<Item = i64>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}
