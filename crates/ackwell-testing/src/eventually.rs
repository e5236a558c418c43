//! Waiting for a condition instead of for a time.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

pub(crate) const DEADLINE: Duration = Duration::from_secs(60);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A long wait polls less often, which leaves the CPU to what it waits for.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Polls `condition` every few milliseconds until it holds.
///
/// # Panics
///
/// After 60 seconds, with `description` in the message, even if `condition` itself hangs.
pub async fn eventually(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started_at = Instant::now();
    let poll = async {
        while !condition().await {
            sleep((started_at.elapsed() / 20).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
        }
    };
    assert!(
        timeout(DEADLINE, poll).await.is_ok(),
        "timed out after {DEADLINE:?} waiting for: {description}"
    );
}
