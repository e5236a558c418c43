//! The inbox's record of one message.

use std::time::Duration;

use ackwell_core::Context;
use ackwell_core::internal::{Bytes, get_deduplication_id};
use ackwell_store::format::StreamKeys;
use ackwell_store::format::options::to_wait_ms;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{FromRow, PgConnection, Postgres};

use crate::Result;

/// If another transaction has inserted the same key, this waits for its outcome.
const INSERT_RECORD: &str = "INSERT INTO ackwell_inbox (stream, group_name, type, id, expires_at)
    VALUES ($1, $2, $3, $4, now() + $5 * interval '1 millisecond') ON CONFLICT DO NOTHING
    RETURNING current_setting('search_path'), current_setting('role')";

/// An upsert, since the index read of an UPDATE would make serializable handlers conflict.
const SAVE_FOLLOW_UPS: &str = "INSERT INTO ackwell_inbox (stream, group_name, type, id, expires_at)
    VALUES ($1, $2, $3, $4, now())
    ON CONFLICT (stream, group_name, type, id) DO UPDATE SET follow_up_token = $5, follow_ups = $6";

const SELECT_FOLLOW_UPS: &str = "SELECT follow_up_token, follow_ups,
        date_part('epoch', expires_at) - date_part('epoch', now())
    FROM ackwell_inbox
    WHERE (stream, group_name, type, id) = ($1, $2, $3, $4) AND follow_ups IS NOT NULL";

const SELECT_ACCESS_SETTINGS: &str =
    "SELECT current_setting('search_path'), current_setting('role')";

const SET_ACCESS_SETTINGS: &str =
    "SELECT set_config('search_path', $1, true), set_config('role', $2, true)";

/// The `search_path` and the role, which decide whether a statement reaches the inbox's table.
#[derive(PartialEq)]
pub(super) struct AccessSettings {
    search_path: String,
    role: String,
}

impl AccessSettings {
    pub async fn read_current(tx: &mut PgConnection) -> Result<Self> {
        let (search_path, role) = sqlx::query_as(SELECT_ACCESS_SETTINGS).fetch_one(tx).await?;
        Ok(Self { search_path, role })
    }

    pub async fn apply_locally(&self, tx: &mut PgConnection) -> Result<()> {
        let query = sqlx::query(SET_ACCESS_SETTINGS).bind(&self.search_path).bind(&self.role);
        query.execute(tx).await?;
        Ok(())
    }
}

/// What a handler published inside its transaction.
pub(super) struct FollowUps {
    /// Random, so that work which runs again after its record expires is not deduplicated.
    pub token: String,
    pub records: Vec<Bytes>,
    /// The time until the inbox's record expires.
    pub expires_in: Duration,
}

/// The primary key of a record.
pub(super) struct RecordKey<'a> {
    stream: StreamKeys,
    group: &'a str,
    type_name: &'a str,
    id: String,
}

impl<'a> RecordKey<'a> {
    pub fn new(cx: &'a Context) -> Result<Self> {
        Ok(Self {
            stream: StreamKeys::new(cx.namespace(), cx.stream())?,
            group: cx.group(),
            type_name: cx.type_name(),
            id: get_deduplication_id(cx),
        })
    }

    /// Returns the settings that it was inserted with, or `None` if the record already exists.
    pub async fn insert_record(
        &self,
        tx: &mut PgConnection,
        retention: Duration,
    ) -> Result<Option<AccessSettings>> {
        let query = self.bind_key(INSERT_RECORD).bind(to_wait_ms("retention", retention)? as f64);
        let Some(row) = query.fetch_optional(tx).await? else { return Ok(None) };
        let (search_path, role) = FromRow::from_row(&row)?;
        Ok(Some(AccessSettings { search_path, role }))
    }

    pub async fn save_follow_ups(
        &self,
        tx: &mut PgConnection,
        follow_ups: &FollowUps,
    ) -> Result<()> {
        let records: Vec<&[u8]> = follow_ups.records.iter().map(AsRef::as_ref).collect();
        self.bind_key(SAVE_FOLLOW_UPS).bind(&follow_ups.token).bind(records).execute(tx).await?;
        Ok(())
    }

    pub async fn load_follow_ups(&self, tx: &mut PgConnection) -> Result<Option<FollowUps>> {
        let Some(row) = self.bind_key(SELECT_FOLLOW_UPS).fetch_optional(tx).await? else {
            return Ok(None);
        };
        let (token, records, remaining_seconds): (_, Vec<Vec<u8>>, _) = FromRow::from_row(&row)?;
        Ok(Some(FollowUps {
            token,
            records: records.into_iter().map(Bytes::from).collect(),
            expires_in: Duration::try_from_secs_f64(remaining_seconds).unwrap_or_default(),
        }))
    }

    fn bind_key(&self, statement: &'static str) -> Query<'_, Postgres, PgArguments> {
        let query = sqlx::query(statement).bind(self.stream.name());
        query.bind(self.group).bind(self.type_name).bind(self.id.as_bytes())
    }
}
