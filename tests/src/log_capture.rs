//! The log of workers that run in the test's own process.

use std::sync::Arc;

use tempfile::NamedTempFile;
use tracing::subscriber::DefaultGuard;
use tracing::{Dispatch, Level};

/// Collects what this thread logs, and the threads that its workers start, until it is dropped.
pub struct LogCapture {
    file: NamedTempFile,
    _second_dispatcher: Dispatch,
    _guard: DefaultGuard,
}

impl LogCapture {
    pub fn start() -> Self {
        let file = NamedTempFile::new().unwrap();
        let writer = Arc::new(file.reopen().unwrap());
        // With one dispatcher, tracing lets another test's thread disable a callsite.
        let second_dispatcher = Dispatch::new(tracing_subscriber::registry());
        let subscriber = tracing_subscriber::fmt().json().with_writer(writer).finish();
        let guard = tracing::subscriber::set_default(subscriber);
        Self { file, _second_dispatcher: second_dispatcher, _guard: guard }
    }

    /// Counts the lines of `level` that contain `text`.
    pub fn count_lines(&self, level: Level, text: &str) -> usize {
        let log = std::fs::read_to_string(self.file.path()).unwrap();
        let level_field = format!(r#""level":"{level}""#);
        log.lines().filter(|line| line.contains(&level_field) && line.contains(text)).count()
    }
}
