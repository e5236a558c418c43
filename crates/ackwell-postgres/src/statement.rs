//! Statements that run outside the application's transactions.
//!
//! Each is one message of the simple query protocol, which PostgreSQL runs as one transaction. So
//! it leaves no setting or prepared statement in a pooler's session, and a client that freezes
//! holds no lock. That protocol has no parameters, so values go through [`quote_literal`].

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow, PgConnection, RawSql};

const TRANSACTION_SETTINGS: &str =
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL bytea_output = hex;";

/// Runs `statement`, and returns how many rows it affected.
pub(crate) async fn execute(connection: &mut PgConnection, statement: &str) -> sqlx::Result<u64> {
    Ok(build_query(statement).execute(connection).await?.rows_affected())
}

/// Runs `statement`, and returns its rows.
pub(crate) async fn fetch_rows<T: for<'r> FromRow<'r, PgRow>>(
    connection: &mut PgConnection,
    statement: &str,
) -> sqlx::Result<Vec<T>> {
    let rows = build_query(statement).fetch_all(connection).await?;
    rows.iter().map(T::from_row).collect()
}

/// Runs `statement`, and returns its first row.
pub(crate) async fn fetch_row<T: for<'r> FromRow<'r, PgRow>>(
    connection: &mut PgConnection,
    statement: &str,
) -> sqlx::Result<T> {
    let rows = fetch_rows(connection, statement).await?;
    rows.into_iter().next().ok_or(sqlx::Error::RowNotFound)
}

fn build_query(statement: &str) -> RawSql {
    sqlx::raw_sql(AssertSqlSafe(format!("{TRANSACTION_SETTINGS} {statement}")))
}

/// Returns `text` as a literal that does not depend on `standard_conforming_strings`. NUL, which
/// PostgreSQL's text cannot hold, becomes U+FFFD.
pub(crate) fn quote_literal(text: &str) -> String {
    let escaped = text.replace('\\', r"\\").replace('\'', "''").replace('\0', "\u{FFFD}");
    format!("E'{escaped}'")
}

#[cfg(test)]
mod tests {
    use sqlx::Connection;

    use super::*;

    #[tokio::test]
    async fn quoted_literal_round_trips_under_either_string_setting() {
        let postgres = ackwell_testing::Postgres::start_with(&["fsync=off"]).await.unwrap();
        let mut connection = PgConnection::connect(&postgres.url()).await.unwrap();
        let alphabet = ['\'', '\\', '"', ';', '-', '$', '\n', '\0', 'n', 'u', '0', 'é'];
        let mut rng = fastrand::Rng::with_seed(1);
        for setting in ["on", "off"] {
            let change = format!("SET standard_conforming_strings = {setting}");
            execute(&mut connection, &change).await.unwrap();
            for _ in 0..200 {
                let text: String = (0..rng.u8(..8)).filter_map(|_| rng.choice(alphabet)).collect();
                let query = format!("SELECT {}", quote_literal(&text));
                let (actual,): (String,) = fetch_row(&mut connection, &query).await.unwrap();
                assert_eq!(actual, text.replace('\0', "\u{FFFD}"));
            }
        }
    }
}
