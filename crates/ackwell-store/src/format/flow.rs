//! The records of flow control: limits, and where each handler's state is kept.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{GroupKeys, StreamKeys};
use crate::Result;

/// `count` starts in each `period_ms`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateRecord {
    pub count: u32,
    pub period_ms: f64,
}

/// A handler's limits, or those that an override replaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LimitsRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub global_concurrency: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency_per_key: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<RateRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_per_key: Option<RateRecord>,
}

/// One message type of a handler.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RouteRecord {
    /// The name without its namespace.
    pub stream: String,
    pub type_name: String,
    pub partitions: u32,
    pub has_key: bool,
}

/// What a worker records of a handler, for an operator's controls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandlerRecord {
    /// Its Rust type.
    pub name: String,
    pub routes: BTreeSet<RouteRecord>,
    pub dead_letters_of: Option<String>,
    pub limits: LimitsRecord,
    pub is_ordered: bool,
}

impl HandlerRecord {
    /// Returns where its state is kept. It fails if the handler has no route.
    pub fn get_scope(&self, namespace: Option<&str>, group: &str) -> Result<FlowScope> {
        let Some(route) = self.routes.first() else {
            return Err(crate::Error::invalid(format!("The handler {} has no type.", self.name)));
        };
        let stream = StreamKeys::new(namespace, &route.stream)?;
        Ok(FlowScope {
            keys: stream.partition(0, route.partitions).group(group)?,
            type_name: route.type_name.clone(),
            source_group: self.dead_letters_of.clone().unwrap_or_default(),
        })
    }

    /// Returns the keys of `group` in each partition of each stream that it reads.
    pub fn list_partitions(&self, namespace: Option<&str>, group: &str) -> Result<Vec<GroupKeys>> {
        let streams: BTreeSet<_> =
            self.routes.iter().map(|route| (&route.stream, route.partitions)).collect();
        let mut partitions = Vec::new();
        for (stream, partition_count) in streams {
            for mut keys in StreamKeys::new(namespace, stream)?.split(partition_count) {
                if let Some(source_group) = &self.dead_letters_of {
                    keys = keys.group(source_group)?.get_dead_letter_stream();
                }
                partitions.push(keys.group(group)?);
            }
        }
        Ok(partitions)
    }

    pub fn list_type_names(&self) -> Vec<&str> {
        let names: BTreeSet<_> = self.routes.iter().map(|route| &*route.type_name).collect();
        names.into_iter().collect()
    }
}

/// Where one handler's permits, rates, pauses and breakers are kept, for all its streams and
/// partitions: in the first partition of its first stream, under its first type.
#[derive(Clone, Debug)]
pub struct FlowScope {
    pub(crate) keys: GroupKeys,
    type_name: String,
    /// The group whose dead letters it handles, or "".
    source_group: String,
}

impl FlowScope {
    /// Returns the field for the handler as a whole.
    pub(crate) fn format_name(&self) -> String {
        [&self.type_name, "\n", &self.source_group].concat()
    }

    /// Returns the field for one message key.
    pub(crate) fn format_key_field(&self, key: &str) -> String {
        [&self.type_name, "\n", &self.source_group, "\n", key].concat()
    }

    /// Returns the field of an operator's pause, which is for every handler of the group.
    pub(crate) fn format_pause_field(&self, key: &str) -> String {
        ["\n", &self.source_group, "\n", key].concat()
    }
}
