//! The sources of a bridge.

use ackwell_store::format::StreamKeys;
use ackwell_store::operations::bridge::{BridgeSource, SourceKind};

use crate::Result;

/// A list that producers push to. By default they use `LPUSH`, so the oldest item is on the right.
#[derive(Clone, Debug)]
#[must_use]
pub struct List {
    key: String,
    processing: Option<String>,
    kind: SourceKind,
}

impl List {
    /// The list at exactly this key: the client's namespace does not apply.
    pub fn new(key: impl Into<String>) -> Self {
        Self { key: key.into(), processing: None, kind: SourceKind::LeftPushedList }
    }

    /// Its producers use `RPUSH`, so the oldest item is on the left.
    pub fn rpush(self) -> Self {
        Self { kind: SourceKind::RightPushedList, ..self }
    }

    /// First empties the list where old consumers kept their work in progress, from the same end.
    /// Stop those consumers first, or they and the handler both run that work.
    pub fn processing(self, key: impl Into<String>) -> Self {
        Self { processing: Some(key.into()), ..self }
    }
}

/// A sorted set whose scores are due times: by default Unix seconds, with an optional fraction.
#[derive(Clone, Debug)]
#[must_use]
pub struct SortedSet {
    key: String,
    kind: SourceKind,
}

impl SortedSet {
    /// The sorted set at exactly this key: the client's namespace does not apply.
    pub fn new(key: impl Into<String>) -> Self {
        Self { key: key.into(), kind: SourceKind::SecondsSet }
    }

    /// Its scores are Unix milliseconds.
    pub fn milliseconds(self) -> Self {
        Self { kind: SourceKind::MillisecondsSet, ..self }
    }
}

/// A [`List`] or a [`SortedSet`].
#[derive(Clone, Debug)]
pub struct Source {
    keys: Vec<String>,
    kind: SourceKind,
}

impl From<List> for Source {
    fn from(List { key, processing, kind }: List) -> Self {
        Self { keys: processing.into_iter().chain([key]).collect(), kind }
    }
}

impl From<SortedSet> for Source {
    fn from(SortedSet { key, kind }: SortedSet) -> Self {
        Self { keys: vec![key], kind }
    }
}

impl Source {
    /// Returns the keys in the order that they are emptied. Only the last is watched for new items.
    pub(super) fn resolve_keys(&self, destination: &StreamKeys) -> Result<Vec<BridgeSource>> {
        self.keys.iter().map(|key| BridgeSource::new(key, self.kind, destination)).collect()
    }
}
