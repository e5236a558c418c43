use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use ackwell_store::format::GroupKeys;

use crate::Result;
use crate::admin::inspector::Inspector;
use crate::admin::message::StoredMessage;
use crate::admin::search::{GroupSearch, Location, State};

/// The messages in a group's [`Location`]s. An acknowledged entry may only have moved to one, and a
/// pending entry may move to one before the replay reaches it.
#[derive(Default)]
pub(super) struct UnfinishedMessages {
    hashers: [RandomState; 2],
    /// 128 bits for each message, whatever the length of its id.
    fingerprints: HashSet<[u64; 2]>,
}

impl UnfinishedMessages {
    pub async fn read(
        inspector: &Inspector,
        stream: &str,
        group: &str,
        partitions: &[GroupKeys],
    ) -> Result<Self> {
        let search = GroupSearch { inspector, stream, group, partitions, message_ids: None };
        let mut unfinished = Self::default();
        for location in Location::MOVE_ORDER {
            let visit = search.visit_location(location, |sighting| {
                if let Some(message) = &sighting.message
                    && sighting.state != State::Done
                    && !message.is_follow_up()
                {
                    unfinished.fingerprints.insert(unfinished.compute_fingerprint(message));
                }
            });
            visit.await?;
        }
        Ok(unfinished)
    }

    pub fn contains(&self, message: &StoredMessage) -> bool {
        !self.fingerprints.is_empty()
            && self.fingerprints.contains(&self.compute_fingerprint(message))
    }

    fn compute_fingerprint(&self, message: &StoredMessage) -> [u64; 2] {
        let identity = (message.type_name(), message.id(), &message.entry.metadata().successor);
        self.hashers.each_ref().map(|hasher| hasher.hash_one(&identity))
    }
}
