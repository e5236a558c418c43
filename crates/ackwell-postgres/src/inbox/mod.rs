mod pruner;
mod record;

use std::time::Duration;

use ackwell_core::internal::{add_follow_ups_once, count_follow_ups, take_follow_ups};
use ackwell_core::{Context, Outcome};
use pruner::Pruner;
use record::{AccessSettings, FollowUps, RecordKey};
use sqlx::{PgConnection, PgPool};

/// Longer than the retention of sent rows, so that every resent message is still recorded.
const DEFAULT_RETENTION: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// Redis keeps a follow-up token this much longer than its record, which lasts until it is pruned.
const TOKEN_MARGIN: Duration = Duration::from_secs(60 * 60);

/// Makes a handler's effect on the database happen once, however often its message is delivered.
/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct Inbox {
    pool: PgPool,
    retention: Duration,
    pruner: Pruner,
}

impl Inbox {
    /// An inbox that begins its transactions on `pool`.
    pub fn new(pool: &PgPool) -> Self {
        Self { pool: pool.clone(), retention: DEFAULT_RETENTION, pruner: Pruner::default() }
    }

    /// How long a message's record is retained. A later duplicate runs again. Default: 14 days.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// Runs `work` in a transaction that also records the message, and commits both if it
    /// succeeds. If this group has committed the message before, it succeeds without running `work`.
    ///
    /// What `work` publishes with [`Context::publish`] commits with the record, and is sent once,
    /// when the message is acknowledged.
    pub async fn once(
        &self,
        cx: &Context,
        work: impl AsyncFnOnce(&mut PgConnection) -> Outcome,
    ) -> Outcome {
        self.pruner.spawn_if_due(&self.pool, self.retention);
        let key = RecordKey::new(cx)?;
        let mut tx = self.pool.begin().await?;
        let Some(inbox_settings) = key.insert_record(&mut tx, self.retention).await? else {
            tracing::debug!(id = cx.id(), "the inbox has already recorded this message");
            // The delivery that committed may have crashed before its acknowledgement.
            let follow_ups = key.load_follow_ups(&mut tx).await?;
            tx.rollback().await?;
            queue_follow_ups(cx, follow_ups);
            return Ok(());
        };

        let start_index = count_follow_ups(cx);
        let outcome = work(&mut tx).await;
        // Taken before any error returns, so that a rollback discards them.
        let records = take_follow_ups(cx, start_index);
        outcome?;
        // This also fails if `work` ignored an error. COMMIT would roll back and report success.
        let work_settings = AccessSettings::read_current(&mut tx).await?;

        let follow_ups = (!records.is_empty()).then(|| FollowUps {
            token: format!("{:032x}", fastrand::u128(..)),
            records,
            expires_in: self.retention,
        });
        if let Some(follow_ups) = &follow_ups {
            let has_changed_settings = work_settings != inbox_settings;
            if has_changed_settings {
                inbox_settings.apply_locally(&mut tx).await?;
            }
            key.save_follow_ups(&mut tx, follow_ups).await?;
            // The application's deferred triggers may depend on its settings.
            if has_changed_settings {
                work_settings.apply_locally(&mut tx).await?;
            }
        }
        tx.commit().await?;
        queue_follow_ups(cx, follow_ups);
        Ok(())
    }
}

fn queue_follow_ups(cx: &Context, follow_ups: Option<FollowUps>) {
    if let Some(FollowUps { token, records, expires_in }) = follow_ups {
        add_follow_ups_once(cx, token, expires_in.saturating_add(TOKEN_MARGIN), records);
    }
}
