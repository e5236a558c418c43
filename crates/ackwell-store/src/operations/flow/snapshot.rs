//! Reads the state of flow control.

use bytes::Bytes;
use serde::Deserialize;

use crate::format::GroupKeys;
use crate::format::flow::{FlowScope, LimitsRecord};
use crate::operations::status::MessagePack;
use crate::script::{Script, script};
use crate::{Result, Store};

static LIST_BACKLOGS: Script = script!("flow/list_backlogs");
static READ_HANDLER: Script = script!("flow/read_handler");

/// The size of one deferral queue that has a key.
pub struct KeyBacklog {
    pub type_name: String,
    /// A key has one queue for each type and class.
    pub class: String,
    pub key: String,
    pub message_count: u64,
}

/// A handler's pause of a key, and a circuit breaker. Times are in ms.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct StateSnapshot {
    pub paused_until: Option<u64>,
    pub opened_at: Option<u64>,
    pub probe_at: Option<u64>,
    /// The concurrency that a closing breaker allows.
    pub ramp: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct KeySnapshot {
    pub key: String,
    pub permit_count: u64,
    /// When an operator paused it.
    pub paused_at: Option<u64>,
    pub limits: LimitsRecord,
    pub state: StateSnapshot,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct HandlerSnapshot {
    pub now_ms: u64,
    pub call_count: u64,
    /// Its override.
    pub limits: LimitsRecord,
    pub state: StateSnapshot,
    pub keys: Vec<KeySnapshot>,
    /// Keys that were not named may have a state too.
    pub has_more_keys: bool,
}

impl Store {
    /// Returns a page of a partition's queues, and the cursor of the next page. The first cursor is empty.
    pub async fn list_key_backlogs(
        &self,
        keys: &GroupKeys,
        cursor: Bytes,
    ) -> Result<(Vec<KeyBacklog>, Option<Bytes>)> {
        let (next_cursor, rows): (_, Vec<_>) =
            self.run(&LIST_BACKLOGS.call(keys.all()).bytes(cursor)).await?;
        let to_backlog = |(message_count, type_name, class, key)| KeyBacklog {
            type_name,
            class,
            key,
            message_count,
        };
        Ok((rows.into_iter().map(to_backlog).collect(), next_cursor))
    }

    /// Reads a handler's state. Its keys are those that hold a permit or have a control, those of
    /// `message_keys` that are paused or have a breaker that is not closed, and with no `message_keys` some
    /// other such keys.
    pub async fn read_handler_flow(
        &self,
        scope: &FlowScope,
        message_keys: &[&str],
    ) -> Result<HandlerSnapshot> {
        let command = READ_HANDLER.call(scope.keys.all()).arg(scope.format_name());
        let MessagePack(snapshot) = self.run(&command.args(message_keys)).await?;
        Ok(snapshot)
    }
}
