//! Jobs' records. Every operation here is safe to send twice.

mod control;
mod outbox;
mod run;
mod steps;

pub use control::{JobTarget, ReadJobRequest, SignalResult, StoredJob};
pub use outbox::{ChildReport, JobCommand};
pub use run::{RunCheck, RunRef, StartJobRequest, StartJobResult, StartedJob};
pub use steps::{BegunStep, ChildResult, ListedStep, RunWrite, SpawnRequest, StepResult};

use crate::{Error, ErrorKind, Result};

fn decode_record<T: serde::de::DeserializeOwned>(record: &[u8]) -> Result<T> {
    rmp_serde::from_slice(record).map_err(|cause| {
        let text = "A job's record does not decode: another program has changed it.";
        Error::new(ErrorKind::Incompatible, text).with_source(cause)
    })
}
