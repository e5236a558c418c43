//! Each process's event log. A line is one unbuffered write, so it survives SIGKILL.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ackwell::Health;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::WorkflowEvent;
use crate::workload::{Group, MessageId};

/// Times are microseconds on the host's monotonic clock, which all processes share.
pub const SECOND_US: u64 = 1_000_000;

pub fn get_time_us() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * SECOND_US + time.tv_nsec as u64 / 1000
}

/// One call of `publish_all`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub producer: u32,
    pub sequence_numbers: Range<u32>,
    pub sent_at: u64,
    pub is_confirmed: bool,
}

/// One call of a handler.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HandlerRun {
    /// The consumer group.
    pub group: Group,
    /// The message.
    pub id: MessageId,
    /// The worker's id.
    pub worker: u32,
    /// When the handler was called.
    pub started_at: u64,
    /// When the handler returned.
    pub ended_at: u64,
    /// Whether the handler returned `Ok`.
    pub succeeded: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    Batch(Batch),
    HandlerRun(HandlerRun),
    Workflow(WorkflowEvent),
    /// An interval in which this worker got no CPU time, or no reply from Redis.
    Stall(u32, Range<u64>),
}

#[derive(Clone)]
pub struct EventLog(Arc<File>);

impl EventLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(File::options().append(true).open(path)?.into()))
    }

    pub fn append(&self, record: &Record) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        (&*self.0).write_all(&line)
    }

    /// Records stalls longer than `max_delay`. An overloaded host can stop a worker or Redis as
    /// SIGSTOP does, and the checker must know that.
    pub fn record_stalls(self, worker: u32, health: Health, max_delay: Duration) -> io::Result<()> {
        let mut has_started = false;
        loop {
            let before = get_time_us();
            std::thread::sleep(max_delay / 10);
            has_started |= health.ready();
            let has_redis_problem = has_started && !health.problems().is_empty();
            if has_redis_problem || Duration::from_micros(get_time_us() - before) > max_delay {
                self.append(&Record::Stall(worker, before..get_time_us()))?;
            }
        }
    }
}
