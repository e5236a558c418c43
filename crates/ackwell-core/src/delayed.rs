//! Cancelling and rescheduling delayed messages.

use std::time::SystemTime;

use ackwell_store::Store;
use ackwell_store::format::StreamKeys;
use ackwell_store::format::options::{check_id, to_time_ms};
use ackwell_store::validation::{check, validate_partitions};
use futures::future::try_join_all;

use crate::{Message, Result};

/// Moves a delayed message to `time`, or with none cancels it. Returns whether it was waiting.
pub(crate) async fn change_delayed_message<M: Message>(
    store: &Store,
    stream: StreamKeys,
    id: &str,
    time: Option<SystemTime>,
) -> Result<bool> {
    check_id(id)?;
    check("partitions", M::PARTITIONS, validate_partitions(M::PARTITIONS))?;
    let due_ms = time.map(to_time_ms).transpose()?;
    let type_names = [&[M::NAME], M::ALIASES].concat();
    // A key, not the id, may have chosen its partition.
    let partitions = stream.split(M::PARTITIONS);
    store.declare_partition(&partitions[0]).await?;
    let changes: Vec<_> = partitions
        .iter()
        .map(|keys| store.change_delayed_message(keys, &type_names, id, due_ms))
        .collect();
    let was_waiting = try_join_all(changes).await?.contains(&true);
    tracing::debug!(
        id,
        was_waiting,
        "{}",
        if time.is_some() { "rescheduled" } else { "cancelled" }
    );
    Ok(was_waiting)
}
