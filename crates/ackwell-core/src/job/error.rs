use std::fmt;

use crate::{Error, Reason};

/// Why a wait for a job gave no output.
#[derive(Clone, Debug)]
pub enum JobError {
    /// The job did not end within the timeout.
    Timeout,
    /// The job is a dead letter.
    #[non_exhaustive]
    Failed {
        /// Why it is one.
        reason: Reason,
        /// Its last error.
        error: String,
    },
    /// The job was cancelled.
    Cancelled,
    /// No job has this id, or its record has expired.
    NotFound,
    /// The client could not publish or read it.
    Client(Error),
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout => f.write_str("The job did not end within the timeout."),
            Self::Failed { reason, error } => write!(f, "The job failed ({reason}): {error}"),
            Self::Cancelled => f.write_str("The job was cancelled."),
            Self::NotFound => f.write_str("No job has this id, or its record has expired."),
            Self::Client(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for JobError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Client(error) => error.source(),
            _ => None,
        }
    }
}

impl From<Error> for JobError {
    fn from(error: Error) -> Self {
        Self::Client(error)
    }
}
