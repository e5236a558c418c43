//! The workload and the event log's format, which the program and the test share.

use serde::{Deserialize, Serialize};

pub const KEY_COUNT: u32 = 20;

pub fn fails_first_attempt(index: u32) -> bool {
    index % 7 == 3
}

pub fn has_follow_up(index: u32) -> bool {
    index.is_multiple_of(3)
}

/// One line of the event log. All workers append to one file, so its order is the global order.
#[derive(Debug, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub release: String,
    pub group: String,
    pub index: u32,
    pub attempt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum EventKind {
    /// The handler started and will never return.
    Blocked,
    Started,
    Failed,
    Succeeded,
}
