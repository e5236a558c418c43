//! One typed operation for each script, as methods of [`Store`](crate::Store).

pub mod admin_write;
pub mod bridge;
pub mod broadcast;
pub mod consumer;
pub mod dead_letters;
pub mod diagnostics;
pub mod discovery;
pub mod external;
pub mod follow_ups;
pub mod groups;
pub mod harness;
pub mod outbox;
pub mod pages;
pub mod publish;
pub mod reclaim;
pub mod replay;
pub mod schedules;
pub mod search;
pub mod status;
pub mod stream;
pub mod timers;
pub mod trim;
