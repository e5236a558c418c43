use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::PgPool;

use crate::{PRUNE_BATCH_SIZE, Result, statement};

const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

/// Deletes expired inbox records in the background. Clones share one schedule.
#[derive(Clone, Debug, Default)]
pub(super) struct Pruner {
    started_at: Arc<Mutex<Option<Instant>>>,
}

impl Pruner {
    pub fn spawn_if_due(&self, pool: &PgPool, retention: Duration) {
        let mut started_at = self.started_at.lock();
        if started_at.is_some_and(|time| time.elapsed() < PRUNE_INTERVAL.min(retention)) {
            return;
        }
        *started_at = Some(Instant::now());
        let pool = pool.clone();
        tokio::spawn(async move {
            if let Err(error) = delete_expired_records(&pool).await {
                tracing::warn!(%error, "pruning the inbox failed and will be retried");
            }
        });
    }
}

async fn delete_expired_records(pool: &PgPool) -> Result<()> {
    let delete_batch = format!(
        "DELETE FROM ackwell_inbox WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM ackwell_inbox WHERE expires_at < now()
            ORDER BY expires_at LIMIT {PRUNE_BATCH_SIZE} FOR UPDATE SKIP LOCKED))"
    );
    loop {
        // Handlers share the pool, so the connection is released between batches.
        let mut connection = pool.acquire().await?;
        if statement::execute(&mut connection, &delete_batch).await? < PRUNE_BATCH_SIZE {
            return Ok(());
        }
    }
}
