//! Code that the programs in `src/bin` share.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls `condition` until it holds.
///
/// # Errors
/// If `condition` fails, or after a minute, with `description` in the message.
pub async fn wait_until(
    description: &str,
    mut condition: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let poll = async {
        while !condition().await? {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    timeout(WAIT_TIMEOUT, poll)
        .await
        .with_context(|| format!("timed out after {WAIT_TIMEOUT:?} waiting until {description}"))?
}
