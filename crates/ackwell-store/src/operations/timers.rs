//! Delayed messages and waiting retries.

use std::time::Duration;

use crate::format::{EntryId, Scope, StreamKeys};
use crate::script::{Script, script};
use crate::{Result, Store};

static PROMOTE: Script = script!("timers/promote");
static CHANGE_DELAYED: Script = script!("timers/change_delayed");

pub struct PromoteResponse {
    /// The time until a timer or a schedule is next due, if there is one.
    pub next_due: Option<Duration>,
    pub has_due_schedule: bool,
    /// The id of the first follow-up in the group's outbox.
    pub first_follow_up: Option<EntryId>,
    /// The group's dead letters that are undeliverable follow-ups.
    pub undeliverable_count: u64,
    /// The id of the first command in the partition's job outbox.
    pub first_job_command: Option<EntryId>,
}

impl Store {
    /// Moves a batch of due timers to their lanes.
    pub async fn promote_timers(&self, scope: &Scope) -> Result<PromoteResponse> {
        let (
            next_due_ms,
            has_due_schedule,
            first_follow_up,
            (undeliverable_count, first_job_command),
        ): (Option<u64>, _, _, _) = self.run(&PROMOTE.call(scope.all())).await?;
        let next_due = next_due_ms.map(Duration::from_millis);
        Ok(PromoteResponse {
            next_due,
            has_due_schedule,
            first_follow_up,
            undeliverable_count,
            first_job_command,
        })
    }

    /// Moves the delayed message `id` of one of `type_names` to `due_ms`, or with none cancels it.
    /// Returns whether it was waiting.
    pub async fn change_delayed_message(
        &self,
        keys: &StreamKeys,
        type_names: &[&str],
        id: &str,
        due_ms: Option<u64>,
    ) -> Result<bool> {
        let due = due_ms.map(|ms| ms.to_string()).unwrap_or_default();
        let command = CHANGE_DELAYED.call(keys.all()).arg(id).arg(due).args(type_names);
        self.run(&command.durable()).await
    }
}
