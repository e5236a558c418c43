//! Formats jobs' records as JSON and as text.

use ackwell::{JobState, JobStatus};
use serde::Serialize;

use super::format_count;
use super::message::Timestamp;

#[derive(Serialize)]
pub struct JobJson<'a> {
    id: &'a str,
    #[serde(rename = "type")]
    type_name: &'a str,
    partition: u32,
    state: JobState,
    is_cancelling: bool,
    progress: Option<ProgressJson>,
    published_at: Timestamp,
    due_at: Option<Timestamp>,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
    consumer: Option<&'a str>,
    error: Option<&'a str>,
    attempts: Vec<AttemptJson<'a>>,
}

#[derive(Serialize)]
struct ProgressJson {
    completed: u64,
    total: u64,
}

#[derive(Serialize)]
struct AttemptJson<'a> {
    ended_at: Timestamp,
    consumer: &'a str,
    error: &'a str,
    is_crash: bool,
}

impl<'a> JobJson<'a> {
    pub fn new(status: &'a JobStatus, partition: u32) -> Self {
        let attempts = status.attempts().iter().map(|attempt| AttemptJson {
            ended_at: Timestamp(attempt.ended_at()),
            consumer: attempt.consumer(),
            error: attempt.error(),
            is_crash: attempt.is_crash(),
        });
        Self {
            id: status.id(),
            type_name: status.type_name(),
            partition,
            state: status.state(),
            is_cancelling: status.is_cancelling(),
            progress: status.progress().map(|(completed, total)| ProgressJson { completed, total }),
            published_at: Timestamp(status.published_at()),
            due_at: status.due_at().map(Timestamp),
            started_at: status.started_at().map(Timestamp),
            finished_at: status.finished_at().map(Timestamp),
            consumer: status.consumer(),
            error: status.error(),
            attempts: attempts.collect(),
        }
    }
}

pub fn format_state(status: &JobStatus) -> String {
    let suffix = if status.is_cancelling() { " (cancelling)" } else { "" };
    format!("{}{suffix}", status.state())
}

/// `40 of 1,000`
pub fn format_progress(status: &JobStatus) -> Option<String> {
    let (completed, total) = status.progress()?;
    Some(format!("{} of {}", format_count(completed), format_count(total)))
}
