//! The connection that receives notifications and scans for queues with rows.

use std::io;

use sqlx::postgres::PgListener;
use sqlx::{Acquire, PgConnection, PgPool};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::connections::RELAY_SETTINGS;
use crate::statement::{fetch_row, fetch_rows};
use crate::{Result, schema};

/// `reset_val` is the value in the startup message that the server process received.
const SELECT_SESSION: &str =
    "SELECT reset_val, 'ackwell_outbox_' || 'ackwell_outbox'::regclass::oid
    FROM pg_settings WHERE name = 'application_name'";

/// A loose index scan: one probe for each queue, whatever its row count.
const SELECT_QUEUE_HEADS: &str = "WITH RECURSIVE head AS (
        (SELECT queue, position FROM ackwell_outbox ORDER BY queue, position LIMIT 1)
        UNION ALL
        SELECT next.* FROM head, LATERAL (
            SELECT queue, position FROM ackwell_outbox WHERE queue > head.queue
            ORDER BY queue, position LIMIT 1) AS next)
    SELECT queue, position FROM head";

/// A queue's name, and the position of its first row.
pub(super) type QueueHead = (String, i64);

pub(super) enum Listener {
    Direct(PgListener),
    /// `LISTEN` is session state, which a pooler would pass on to its other clients.
    BehindPooler(PgConnection),
}

impl Listener {
    /// Opens one connection with the options of `application_pool`.
    pub async fn connect(application_pool: &PgPool) -> Result<Self> {
        let application_name = format!("ackwell-relay-{:08x}", fastrand::u32(..));
        let options = (*application_pool.connect_options()).clone();
        let pool_options = application_pool.options().clone().min_connections(0).max_connections(1);
        let pool = pool_options.connect_lazy_with(options.application_name(&application_name));

        let mut connection = pool.acquire().await?;
        schema::check_version(&mut connection).await?;
        let (startup_name, channel): (String, String) =
            fetch_row(&mut connection, SELECT_SESSION).await?;
        // A pooler starts its sessions itself, and applies a client's name with SET.
        if startup_name != application_name {
            tracing::info!(
                "PostgreSQL is behind a pooler, so the relay polls instead of listening"
            );
            return Ok(Self::BehindPooler(connection.detach()));
        }
        drop(connection);
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        listener.listen(&channel).await?;
        Ok(Self::Direct(listener))
    }

    /// Returns the head of each queue that has rows.
    pub async fn scan_queues(&mut self) -> Result<Vec<QueueHead>> {
        let connection = match self {
            Self::Direct(listener) => listener.acquire().await?,
            Self::BehindPooler(connection) => connection,
        };
        Ok(fetch_rows(connection, &format!("{RELAY_SETTINGS} {SELECT_QUEUE_HEADS}")).await?)
    }

    /// Returns the queue that the next notification names, or `None` at `deadline`.
    pub async fn receive_notification(&mut self, deadline: Instant) -> Result<Option<String>> {
        let Self::Direct(listener) = self else {
            sleep_until(deadline).await;
            return Ok(None);
        };
        let Ok(result) = timeout_at(deadline, listener.try_recv()).await else { return Ok(None) };
        match result? {
            Some(notification) => Ok(Some(notification.payload().to_owned())),
            None => Err(sqlx::Error::Io(io::ErrorKind::ConnectionReset.into()).into()),
        }
    }
}
