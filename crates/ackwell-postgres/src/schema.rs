//! The tables and their migrations. sqlx's migrator is left to the application.

use sqlx::{Executor, PgConnection, PgPool, Row};

use crate::{Error, Result};

/// Each records its own version, so that another tool can apply them too.
const MIGRATIONS: [&str; 3] = [
    include_str!("../migrations/0001_outbox.sql"),
    include_str!("../migrations/0002_inbox.sql"),
    include_str!("../migrations/0003_concurrent_commits.sql"),
];

/// The key is "ackwell" in ASCII.
const LOCK_MIGRATIONS: &str = "SELECT pg_advisory_xact_lock(x'61636b77656c6c'::bigint)";

/// Creates Ackwell's tables, or applies the missing migrations. Every instance may call it at startup.
///
/// Versions are recorded in `ackwell_migrations`, apart from the application's own.
pub async fn migrate(pool: &PgPool) -> Result<()> {
    // A stricter isolation level would hide the changes of the lock's previous holder.
    let mut tx = pool.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
    tx.execute(LOCK_MIGRATIONS).await?;
    for migration in MIGRATIONS.into_iter().skip(get_version(&mut tx).await?) {
        tx.execute(sqlx::raw_sql(migration)).await?;
    }
    Ok(tx.commit().await?)
}

/// Fails unless every migration is applied. Later ones are accepted, for rolling deploys.
pub(crate) async fn check_version(connection: &mut PgConnection) -> Result<()> {
    if get_version(connection).await? < MIGRATIONS.len() {
        return Err(Error::NotMigrated);
    }
    Ok(())
}

async fn get_version(connection: &mut PgConnection) -> Result<usize> {
    let find_table = "SELECT FROM pg_tables
        WHERE tablename = 'ackwell_migrations' AND schemaname = ANY (current_schemas(false))";
    if connection.fetch_all(find_table).await?.is_empty() {
        return Ok(0);
    }
    let select_version = "SELECT coalesce(max(version), 0) FROM ackwell_migrations";
    let version: i32 = connection.fetch_one(select_version).await?.try_get(0)?;
    Ok(version.try_into().unwrap_or(0))
}
