use std::fmt;

use ackwell_core::ErrorKind;

/// The result of a PostgreSQL operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of the outbox or the inbox.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A message, option or setting is not valid.
    Input(ackwell_core::Error),
    /// Ackwell's tables are missing or lack a migration. See [`migrate`](crate::migrate).
    NotMigrated,
    /// PostgreSQL failed a statement, or cannot be reached.
    Postgres(sqlx::Error),
}

impl Error {
    /// Converts it for a relay's services. The kind decides whether they retry.
    pub(crate) fn into_service_error(self) -> ackwell_core::Error {
        let kind = match &self {
            Self::Input(error) => return error.clone(),
            Self::NotMigrated => ErrorKind::Incompatible,
            Self::Postgres(sqlx::Error::PoolClosed | sqlx::Error::Configuration(_)) => {
                ErrorKind::InvalidInput
            }
            Self::Postgres(error) => match get_sqlstate(error).as_deref() {
                Some("28000" | "28P01") => ErrorKind::Authentication,
                Some("42501") => ErrorKind::Permission,
                Some("3D000") => ErrorKind::NotFound,
                _ => ErrorKind::Unavailable,
            },
        };
        ackwell_core::Error::new(kind, self.to_string())
    }
}

fn get_sqlstate(error: &sqlx::Error) -> Option<std::borrow::Cow<'_, str>> {
    error.as_database_error()?.code()
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let mentions = |name| error.to_string().contains(name);
        match get_sqlstate(&error).as_deref() {
            // undefined_table and undefined_column.
            Some("42P01" | "42703") if mentions("ackwell_") => Self::NotMigrated,
            _ => Self::Postgres(error),
        }
    }
}

impl From<ackwell_core::Error> for Error {
    fn from(error: ackwell_core::Error) -> Self {
        Self::Input(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(error) => error.fmt(f),
            Self::NotMigrated => f.write_str(
                "Ackwell's tables are not on this database's search_path, or lack a migration. Run \
                 `ackwell_postgres::migrate` or `ackwell outbox migrate` first.",
            ),
            Self::Postgres(error) => write!(f, "PostgreSQL: {error}"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Postgres(error) => Some(error),
            Self::Input(_) | Self::NotMigrated => None,
        }
    }
}
