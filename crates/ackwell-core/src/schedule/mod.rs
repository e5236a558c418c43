//! Messages that are published on a cron expression or at a fixed interval.

mod cron;
mod fire;
mod registry;
mod times;

pub use fire::fire_due_schedules;
pub use registry::Scheduled;
pub(crate) use registry::{declare_schedule, list_schedules, remove_schedule};
pub use times::Schedule;
