//! Crash recovery, timers and trimming for Ackwell. Applications depend on the `ackwell` crate.

mod backlog_counter;
mod maintenance;
mod promoter;
mod reclaimer;
mod recovery;
mod sampler;
mod trimmer;

pub use reclaimer::Reclaimer;

/// What Ackwell's other crates build on. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::maintenance::{PollMode, spawn_maintenance};
}
