//! Removes finished entries and expired records.

use std::time::Duration;

use crate::format::Scope;
use crate::script::{Script, script};
use crate::{Result, Store};

static PROBE_MEMORY: Script = script!("trim/probe_memory");
static TRIM: Script = script!("trim/trim");

/// The result of [`Store::trim_partition`].
#[derive(Clone, Copy, Debug)]
pub struct TrimResponse {
    /// The delay before the next call, for a partition that is in use. Zero if `has_more`.
    pub next_delay: Duration,
    /// Whether the call stopped at its batch limit.
    pub has_more: bool,
    /// Whether Redis is near its memory limit, so that the retention does not apply.
    pub is_server_full: bool,
}

impl Store {
    /// Removes one batch of the entries that every group has finished and that are past the
    /// retention, and of the expired records of `scope`. It also repairs the groups' read counters,
    /// and refreshes the count of retries that `max_backlog` includes.
    pub async fn trim_partition(&self, scope: &Scope) -> Result<TrimResponse> {
        let (mut delay_ms, mut memory_state) = self.run_trim_script(scope, false).await?;
        // The trim script runs on a full server, so it cannot test for a refusal itself.
        if memory_state == "unknown" && self.run(&PROBE_MEMORY.call(scope.all())).await? {
            (delay_ms, memory_state) = self.run_trim_script(scope, true).await?;
        }
        Ok(TrimResponse {
            next_delay: Duration::from_millis(delay_ms),
            has_more: delay_ms == 0,
            is_server_full: matches!(memory_state.as_str(), "low" | "exhausted"),
        })
    }

    async fn run_trim_script(&self, scope: &Scope, refuses_writes: bool) -> Result<(u64, String)> {
        let command = match scope {
            Scope::Group(keys) => TRIM.call_for(keys),
            Scope::Stream(keys) => TRIM.call(keys.all()).static_arg(""),
        };
        self.run(&command.arg(u8::from(refuses_writes))).await
    }
}
