//! Publishes the messages of due schedules.

use std::time::Duration;

use ackwell_store::format::StreamKeys;
use ackwell_store::format::constants::MAX_SCHEDULE_RETRY_DELAY_MS;
use ackwell_store::operations::schedules::{
    FireScheduleRequest, ScheduleRecord, ScheduleSelection,
};
use ackwell_store::{Error, ErrorKind, Result, Store};

use super::Schedule;

const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(MAX_SCHEDULE_RETRY_DELAY_MS);

/// Publishes one message for each due schedule of a bounded batch, however many ticks it missed.
///
/// A schedule that cannot fire is quarantined, so each schedule of the batch stops being due.
///
/// # Errors
/// Only for a failure that is not specific to one schedule, such as an outage.
pub async fn fire_due_schedules(store: &Store, keys: &StreamKeys) -> Result<()> {
    for record in store.read_schedules(keys, ScheduleSelection::Due).await?.records {
        let request = match build_request(&record) {
            Ok(request) => request,
            Err(error) => {
                quarantine_schedule(store, keys, &record, &error).await?;
                continue;
            }
        };
        let skipped = request.message.is_none();
        match store.fire_schedule(keys, request).await {
            Ok(true) => {
                let id = format_message_id(&record);
                tracing::debug!(id, late_ms = record.overdue_ms, skipped, "fired a schedule");
            }
            Ok(false) => {}
            Err(error) if is_script_failure(&error) => {
                quarantine_schedule(store, keys, &record, &error).await?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn build_request(record: &ScheduleRecord) -> Result<FireScheduleRequest<'_>> {
    let schedule = Schedule::decode(&record.times_json)?;
    let Some(mut message) = record.message.clone() else {
        return Err(Error::new(ErrorKind::Encoding, "The stored message does not decode."));
    };
    let options = message.options_mut();
    options.id = Some(format_message_id(record));
    options.unique = false;

    // The next tick is later than this one whatever the clock does, so no tick fires twice.
    let after_ms = record.tick_ms.saturating_add(record.overdue_ms);
    let next_tick_ms = schedule.find_next_tick(record.tick_ms, after_ms)?;
    let message = schedule.should_publish(record.overdue_ms).then_some(message);
    Ok(FireScheduleRequest { record, message, next_tick_ms })
}

fn format_message_id(record: &ScheduleRecord) -> String {
    format!("{}@{}", record.name, record.tick_ms)
}

/// Returns whether Redis ran the script and rejected one of its commands or arguments.
fn is_script_failure(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::WrongType | ErrorKind::Unexpected)
}

async fn quarantine_schedule(
    store: &Store,
    keys: &StreamKeys,
    record: &ScheduleRecord,
    error: &Error,
) -> Result<()> {
    // Waiting as long as the tick is overdue doubles the delay with each attempt.
    let retry_delay =
        Duration::from_millis(record.overdue_ms).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
    if store.quarantine_schedule(keys, record, &error.to_string(), retry_delay).await? {
        tracing::error!(
            stream = keys.name(),
            schedule = record.name,
            %error,
            "quarantined a schedule that cannot fire; fix the cause, declare it again or remove it"
        );
    }
    Ok(())
}
