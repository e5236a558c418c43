//! Reads the state of streams and groups, and stores what monitoring needs between calls.

mod group;
mod partition;
mod sample;

use std::time::Duration;

use serde::de::DeserializeOwned;

pub use group::GroupSnapshot;
pub use partition::PartitionSnapshot;
pub use sample::{Flow, SAMPLE_INTERVAL, Sample};

use crate::format::GroupKeys;
use crate::redis::{FromReply, Reply};
use crate::script::{Script, script};
use crate::{Result, Store};

static CHECK: Script = script!("status/check");
static REFRESH_OWNED_COUNT: Script = script!("status/refresh_owned_count");

impl Store {
    /// Recounts the retrying and deferred messages that `max_backlog` includes. Returns whether the
    /// stream has that limit; if not, nothing is counted.
    pub async fn refresh_owned_count(&self, keys: &GroupKeys) -> Result<bool> {
        self.run(&REFRESH_OWNED_COUNT.call_for(keys)).await
    }

    /// Records whether each named condition is true. Returns for how long each has been true in
    /// every call.
    pub async fn record_conditions(
        &self,
        keys: &GroupKeys,
        conditions: &[(&str, bool)],
    ) -> Result<Vec<Duration>> {
        let mut command = CHECK.call(keys.all());
        for (name, is_true) in conditions {
            command = command.arg(name).arg(u8::from(*is_true));
        }
        let durations_ms: Vec<u64> = self.run(&command).await?;
        Ok(durations_ms.into_iter().map(Duration::from_millis).collect())
    }
}

/// A table that a script has encoded with `cmsgpack`.
pub(super) struct MessagePack<T>(pub T);

impl<T: DeserializeOwned> FromReply for MessagePack<T> {
    fn from_reply(reply: Reply) -> Option<Self> {
        rmp_serde::from_slice(&reply.into_bytes()?).ok().map(Self)
    }
}

/// Other programs may choose names that are not UTF-8.
fn deserialize_names<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    let names: Vec<bytes::Bytes> = serde::Deserialize::deserialize(deserializer)?;
    Ok(names.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect())
}
