//! Recovering the entries of consumers that have gone silent.

use std::time::Duration;

use crate::format::GroupKeys;
use crate::script::{Script, script};
use crate::{Result, Store};

static RECLAIM: Script = script!("reclaim/reclaim");

pub struct ReclaimResponse {
    pub next_delay: Duration,
    /// Whether any consumer holds entries in this partition.
    pub has_pending: bool,
    /// Whether a consumer has been silent for over half of its lease.
    pub has_late_heartbeat: bool,
    /// The group's poison candidates in this partition.
    pub candidate_count: u64,
    pub messages: Vec<ReclaimedMessage>,
    /// The default ids of pending entries that were deleted.
    pub deleted_ids: Vec<String>,
}

pub struct ReclaimedMessage {
    pub id: String,
    pub consumer: String,
    pub crash_count: u64,
    pub is_dead_letter: bool,
}

impl Store {
    /// Requeues or dead-letters a batch of entries whose lease has expired.
    pub async fn reclaim_entries(&self, keys: &GroupKeys) -> Result<ReclaimResponse> {
        type Rows = Vec<(String, String, u64, bool)>;
        let (state, rows, deleted_ids): ((u64, bool, bool, u64), Rows, _) =
            self.run(&RECLAIM.call_for(keys)).await?;
        let (next_delay_ms, has_pending, has_late_heartbeat, candidate_count) = state;
        let to_message = |(id, consumer, crash_count, is_dead_letter)| ReclaimedMessage {
            id,
            consumer,
            crash_count,
            is_dead_letter,
        };
        Ok(ReclaimResponse {
            next_delay: Duration::from_millis(next_delay_ms),
            has_pending,
            has_late_heartbeat,
            candidate_count,
            messages: rows.into_iter().map(to_message).collect(),
            deleted_ids,
        })
    }
}
