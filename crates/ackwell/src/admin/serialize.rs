//! Serializes times and durations for JSON output.

use std::time::{Duration, SystemTime};

use serde::Serializer;

pub(super) fn serialize_rfc3339<S: Serializer>(
    time: &(impl Copy + Into<Option<SystemTime>>),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match (*time).into() {
        Some(time) => serializer.collect_str(&humantime::format_rfc3339_millis(time)),
        None => serializer.serialize_none(),
    }
}

pub(super) fn serialize_millis<S: Serializer>(
    duration: &(impl Copy + Into<Option<Duration>>),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match (*duration).into() {
        Some(duration) => serializer.serialize_u64(duration.as_millis() as u64),
        None => serializer.serialize_none(),
    }
}
