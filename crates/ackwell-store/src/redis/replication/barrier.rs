use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;

use crate::Result;
use crate::redis::Command;
use crate::redis::socket::Session;

/// Redis serves nothing else on a connection during WAIT, so each one is short.
const WAIT_TIMEOUT: Duration = Duration::from_millis(200);

/// The copies of a write, apart from the one in the primary's memory.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Copies {
    pub replica_count: usize,
    pub is_on_disk: bool,
}

impl Copies {
    pub fn satisfies(self, required: Self) -> bool {
        self.replica_count >= required.replica_count && self.is_on_disk >= required.is_on_disk
    }
}

/// Coalesces a connection's WAITs. Each covers every earlier write, so the callers that queue
/// behind one share the next, and a missing replica blocks the connection once for all of them.
#[derive(Default)]
pub(in crate::redis) struct Barrier {
    caller_count: AtomicU64,
    last_wait: Mutex<CompletedWait>,
}

#[derive(Default)]
struct CompletedWait {
    /// The value of `caller_count` when it was sent.
    caller_count: u64,
    copies: Copies,
}

/// Waits up to `WAIT_TIMEOUT` for `required` copies of all writes that were sent before its first
/// poll. Returns the copies that exist.
pub(super) async fn wait_for_copies(session: &Session<'_>, required: Copies) -> Result<Copies> {
    if required == Copies::default() {
        return Ok(required);
    }
    let barrier = &session.connection.barrier;
    let caller_index = barrier.caller_count.fetch_add(1, Ordering::SeqCst);
    let mut last_wait = barrier.last_wait.lock().await;
    if last_wait.caller_count <= caller_index {
        let caller_count = barrier.caller_count.load(Ordering::SeqCst);
        let replicas = async {
            match required.replica_count {
                0 => Ok(0),
                count => wait_for_replicas(session, count).await,
            }
        };
        let disk = async { Ok(required.is_on_disk && wait_for_disk(session).await?) };
        let (replica_count, is_on_disk) = tokio::try_join!(replicas, disk)?;
        *last_wait = CompletedWait { caller_count, copies: Copies { replica_count, is_on_disk } };
    }
    Ok(last_wait.copies)
}

/// Returns how many replicas acknowledged the connection's writes.
pub(super) async fn wait_for_replicas(session: &Session<'_>, count: usize) -> Result<usize> {
    let command = Command::new("WAIT").arg(count).arg(WAIT_TIMEOUT.as_millis());
    Ok(session.run::<u64>(&command).await? as usize)
}

/// Returns whether the primary synced the connection's writes to its append-only file.
pub(super) async fn wait_for_disk(session: &Session<'_>) -> Result<bool> {
    let command = Command::new("WAITAOF").static_arg("1").static_arg("0");
    let (is_synced,) = session.run(&command.arg(WAIT_TIMEOUT.as_millis())).await?;
    Ok(is_synced)
}
