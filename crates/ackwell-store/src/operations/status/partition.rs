use serde::{Deserialize, Deserializer};

use super::{MessagePack, deserialize_names};
use crate::format::StreamKeys;
use crate::script::{Script, script};
use crate::{Result, Store};

static PARTITION: Script = script!("status/partition");

/// The state that a partition's groups share. A setting is `None` if it is absent or malformed.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct PartitionSnapshot {
    /// The time by the server's clock.
    pub now_ms: u64,
    pub exists: bool,
    pub format_version: Option<u32>,
    pub length: u64,
    pub delayed_count: u64,
    pub schedule_count: u64,
    pub quarantined_schedule_count: u64,
    pub is_trimmed: bool,
    /// In no order, and possibly with duplicates.
    #[serde(deserialize_with = "deserialize_names")]
    pub group_names: Vec<String>,
    #[serde(deserialize_with = "deserialize_setting")]
    pub retention_ms: Option<u64>,
    #[serde(deserialize_with = "deserialize_setting")]
    pub retention_bytes: Option<u64>,
    #[serde(deserialize_with = "deserialize_setting")]
    pub id_window_ms: Option<u64>,
    #[serde(deserialize_with = "deserialize_setting")]
    pub max_backlog: Option<u64>,
}

impl Store {
    /// Reads the state that the groups of the partition `keys` share.
    pub async fn get_partition_snapshot(&self, keys: &StreamKeys) -> Result<PartitionSnapshot> {
        let MessagePack(snapshot) = self.run(&PARTITION.call(keys.all())).await?;
        Ok(snapshot)
    }
}

fn deserialize_setting<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<u64>, D::Error> {
    Ok(String::deserialize(deserializer)?.parse().ok())
}
