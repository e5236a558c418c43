//! Jobs as any client sees them. What their handlers see is in `handler/job`.

mod error;
mod handle;
mod job_ref;
mod relay;
mod request;
mod status;

pub use error::JobError;
pub use handle::JobHandle;
pub use job_ref::JobRef;
pub use relay::{JobRelay, flush_job_commands};
pub use request::Request;
pub use status::{JobAttempt, JobStatus};
