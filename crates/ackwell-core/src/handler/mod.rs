//! Handler traits, settings and the delivery context.

mod backoff;
mod batch;
mod blocking;
mod circuit_breaker;
mod context;
mod failure;
mod follow_up;
pub(crate) mod invoke;
mod job;
mod limits;
mod middleware;
mod origin;
mod rate;
mod resolution;
mod route;
mod settings;
mod traits;

pub use backoff::Backoff;
pub use batch::{Delivery, HandleBatch};
pub use circuit_breaker::CircuitBreaker;
pub use context::Context;
pub(crate) use failure::FailureKind;
pub use failure::{Failure, Outcome};
pub use follow_up::FollowUp;
pub use follow_up::{add_follow_ups_once, count_follow_ups, get_deduplication_id, take_follow_ups};
pub(crate) use job::{CallJob, JobPartition, JobRun, RunEnd};
pub use job::{ChildFailure, ChildResults, HandleJob, JobContext};
pub use limits::FlowLimits;
pub use middleware::{Middleware, Next};
pub use origin::CancellationReason;
pub(crate) use origin::{CancellationSource, DeliveryOrigin, DeliveryTag};
pub use rate::Rate;
pub(crate) use route::{Call, CallBatch, CallOne, Payload, Route};
pub use settings::{Settings, Start};
pub use traits::{Handle, Handler, Routes};
