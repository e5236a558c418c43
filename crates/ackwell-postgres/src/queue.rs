//! The outbox's `queue` column. Rows of one queue are sent in order, and no queue waits for another.

use ackwell_store::format::AddressedMessage;

/// Appended to the queue of a row that cannot be sent. Relays do not read such a queue.
pub(crate) const QUARANTINE_SUFFIX: &str = "#quarantined";

/// The name includes the partition count, so that rows with a wrong count block only each other.
pub(crate) fn get_queue_name(message: &AddressedMessage) -> String {
    match message.to.partitions {
        1 => message.to.stream.to_string(),
        count => format!("{}#{}/{count}", message.to.stream, message.partition),
    }
}
