//! Refuses a priority for a message with a key while a group of its stream is ordered.
//!
//! The script would store such a message at normal priority. This tells the caller instead.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ackwell_store::format::Destination;
use parking_lot::Mutex;

use super::Producers;
use crate::{Error, Result};

/// How long a stream is taken to have no ordered group.
const CACHE_TTL: Duration = Duration::from_secs(1);

/// When each stream was last found to have no ordered group.
#[derive(Default)]
pub(super) struct PriorityGuard(Mutex<HashMap<Destination, Instant>>);

impl Producers {
    pub(super) fn is_known_unordered(&self, destination: &Destination) -> bool {
        self.priority_guard.0.lock().get(destination).is_some_and(|time| time.elapsed() < CACHE_TTL)
    }

    pub(super) async fn check_unordered(&self, destination: &Destination) -> Result<()> {
        if self.is_known_unordered(destination) {
            return Ok(());
        }
        let keys = destination.keys(self.namespace.as_deref(), 0)?;
        if let Some(group) = self.store.find_ordered_group(&keys).await? {
            return Err(Error::invalid(format!(
                "Group {group:?} of {:?} is ordered, so a message with a key cannot have a priority: \
                 it would overtake others of its key.",
                destination.stream
            )));
        }
        self.priority_guard.0.lock().insert(destination.clone(), Instant::now());
        Ok(())
    }
}
