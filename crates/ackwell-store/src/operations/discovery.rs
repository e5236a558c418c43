//! Finds the streams, partitions and groups of a namespace.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use crate::format::names::{self, GroupName};
use crate::format::{GroupKeys, StreamKeys};
use crate::redis::{Command, KeyType};
use crate::{Result, Store};

/// The COUNT of each SCAN call.
const SCAN_COUNT: usize = 2000;
/// How many `meta` keys are read concurrently.
const MAX_CONCURRENT_READS: usize = 1000;

impl Store {
    /// Returns the sorted names of the streams in `namespace` that Ackwell has published to or
    /// read. It scans every key of every primary.
    pub async fn list_streams(&self, namespace: Option<&str>) -> Result<Vec<String>> {
        let meta_keys = self.scan_keys(names::META_KEY_PATTERN, KeyType::Hash).await?;
        let candidates: BTreeSet<String> = meta_keys
            .iter()
            .filter_map(|key| names::parse_meta_key(namespace, key))
            .filter(|stream| names::is_valid_stream(namespace, stream))
            .collect();

        let mut streams = Vec::new();
        for batch in Vec::from_iter(candidates).chunks(MAX_CONCURRENT_READS) {
            let checks = batch.iter().map(|stream| self.is_ackwell_stream(namespace, stream));
            for (stream, is_ackwell_stream) in batch.iter().zip(try_join_all(checks).await?) {
                if is_ackwell_stream {
                    streams.push(stream.clone());
                }
            }
        }
        Ok(streams)
    }

    /// Returns the keys of each partition of `stream`, which need not exist and may name the dead
    /// letters of a group.
    pub async fn list_partitions(
        &self,
        namespace: Option<&str>,
        stream: &str,
    ) -> Result<Vec<StreamKeys>> {
        let (stream, dead_letter_group) = match names::parse_dead_letter_stream(stream) {
            Some((stream, group)) => (stream, Some(group)),
            None => (stream, None),
        };
        let keys = StreamKeys::new(namespace, stream)?;
        let partitions = keys.split(self.get_partition_count(&keys).await?);
        let Some(group) = dead_letter_group else { return Ok(partitions) };
        partitions.iter().map(|keys| Ok(keys.group(group)?.get_dead_letter_stream())).collect()
    }

    /// Returns the keys of `group` in each partition of `stream`. Neither needs to exist.
    pub async fn list_group_partitions(
        &self,
        namespace: Option<&str>,
        stream: &str,
        group: &str,
    ) -> Result<Vec<GroupKeys>> {
        let partitions = self.list_partitions(namespace, stream).await?;
        partitions.iter().map(|keys| keys.group(group)).collect()
    }

    /// Returns the groups that Ackwell has created or joined in the partition `keys`.
    pub async fn list_joined_groups(&self, keys: &StreamKeys) -> Result<Vec<GroupKeys>> {
        let fields: Vec<String> =
            self.run(&Command::new("HKEYS").key(&keys.get_part("meta"))).await?;
        let groups = fields.iter().filter_map(|field| names::parse_group_field(field));
        // Ackwell records no invalid name, so such a field is another program's.
        Ok(groups.filter_map(|group| keys.group(group).ok()).collect())
    }

    /// Returns the name of a group of the partition `keys` that is ordered, if any.
    pub async fn find_ordered_group(&self, keys: &StreamKeys) -> Result<Option<String>> {
        let has_field = async |key, field: String| {
            self.run::<bool>(&Command::new("HEXISTS").key(&key).arg(field)).await
        };
        for group in self.list_joined_groups(keys).await? {
            // Release 0.1 writes only the second.
            if has_field(keys.get_part("meta"), format!("ordered:{}", group.group())).await?
                || has_field(group.get_part("group").clone(), "ordered".into()).await?
            {
                return Ok(Some(group.group().to_owned()));
            }
        }
        Ok(None)
    }

    /// Returns the groups in `namespace` that have a key that can hold messages, whether or
    /// not the group still exists. It scans every key of every primary.
    pub async fn list_group_key_owners(
        &self,
        namespace: Option<&str>,
    ) -> Result<BTreeSet<GroupName>> {
        let mut owners = BTreeSet::new();
        for (part, key_type) in names::GROUP_MESSAGE_PARTS {
            for key in self.scan_keys(&names::format_group_key_pattern(part), key_type).await? {
                owners.extend(names::parse_group_key(namespace, &key, part));
            }
        }
        owners.retain(|owner| names::is_valid_stream(namespace, &owner.stream));
        Ok(owners)
    }

    /// Another program may have a hash with the name of a `meta` key.
    async fn is_ackwell_stream(&self, namespace: Option<&str>, stream: &str) -> Result<bool> {
        if names::parse_dead_letter_stream(stream).is_some() {
            return Ok(true);
        }
        let meta_key = StreamKeys::new(namespace, stream)?.get_part("meta");
        let command = Command::new("HMGET").key(&meta_key).args(["version", "partitions"]);
        let values: Vec<Option<String>> = self.run(&command).await?;
        Ok(values.iter().all(Option::is_some))
    }

    async fn scan_keys(&self, pattern: &str, key_type: KeyType) -> Result<BTreeSet<String>> {
        let mut keys = BTreeSet::new();
        for primary in self.connections().primaries() {
            let mut cursor = 0;
            loop {
                let command = Command::new("SCAN")
                    .arg(cursor)
                    .args(["MATCH", pattern, "TYPE", key_type.as_str(), "COUNT"])
                    .arg(SCAN_COUNT);
                let (next_cursor, page): (u64, Vec<String>) =
                    self.connections().run_on(&primary, &command).await?;
                keys.extend(page);
                if next_cursor == 0 {
                    break;
                }
                cursor = next_cursor;
            }
        }
        Ok(keys)
    }
}
