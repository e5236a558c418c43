//! Moves a stream that release 0.1 has used to format version 2.

use ackwell_store::format::{GroupKeys, StreamKeys};
use ackwell_store::operations::upgrade::UpgradeResponse;

use crate::admin::inspector::Inspector;
use crate::admin::status::StreamSnapshot;
use crate::{Error, ErrorKind, Result};

/// The upgrade of a stream, from [`Inspector::upgrade_stream`].
#[derive(Clone, Debug)]
#[must_use = "nothing is upgraded until this is run"]
pub struct UpgradeStream {
    inspector: Inspector,
    stream: String,
    is_dry_run: bool,
}

impl Inspector {
    /// Moves a stream to format version 2, which jobs need. It cannot be undone: programs built
    /// with Ackwell 0.1 can then neither publish to the stream nor join it.
    pub fn upgrade_stream(&self, stream: &str) -> UpgradeStream {
        UpgradeStream { inspector: self.clone(), stream: stream.to_owned(), is_dry_run: false }
    }
}

impl UpgradeStream {
    /// Only checks whether the upgrade would fail, or change anything.
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }

    /// Upgrades the stream. Returns `false` if all of it had version 2 already. After an error, a
    /// repeat upgrades the remaining partitions.
    ///
    /// # Errors
    /// [`Incompatible`](ErrorKind::Incompatible) while a 0.1 worker of the stream or of its dead
    /// letters is live. Producers have no heartbeat, so they are not detected.
    pub async fn run(self) -> Result<bool> {
        let store = self.inspector.store();
        let snapshot = StreamSnapshot::read(&self.inspector, &self.stream).await?;
        let partitions: Vec<&StreamKeys> = snapshot.keys().collect();

        // Check every partition before changing any.
        let mut groups = Vec::new();
        for keys in &partitions {
            for group in store.list_joined_groups(keys).await? {
                groups.extend(store.list_joined_groups(&group.get_dead_letter_stream()).await?);
                groups.push(group);
            }
        }
        for keys in &groups {
            self.check_no_consumers(keys, &store.list_legacy_consumers(keys).await?)?;
        }
        let needs_upgrade = snapshot.get_format_version() < 2;
        if self.is_dry_run {
            return Ok(needs_upgrade);
        }

        // The stream's own version comes first: it stops a 0.1 worker before that joins a partition.
        if let Some(keys) = partitions.first().filter(|keys| keys.partitions() > 1) {
            self.upgrade_partition(&keys.get_unpartitioned()).await?;
        }
        for keys in &groups {
            self.check_no_consumers(keys, &store.upgrade_group(keys).await?)?;
        }
        for keys in partitions {
            self.upgrade_partition(keys).await?;
        }
        Ok(needs_upgrade)
    }

    async fn upgrade_partition(&self, keys: &StreamKeys) -> Result<()> {
        if self.inspector.store().upgrade_partition(keys).await? == UpgradeResponse::LegacyGroup {
            let text = format!(
                "A worker of Ackwell 0.1 joined the stream {:?} during its upgrade. Stop that \
                 worker, and upgrade again.",
                self.stream
            );
            return Err(Error::new(ErrorKind::Incompatible, text));
        }
        Ok(())
    }

    fn check_no_consumers(&self, keys: &GroupKeys, legacy_consumers: &[String]) -> Result<()> {
        let Some(consumer) = legacy_consumers.iter().min() else { return Ok(()) };
        let text = format!(
            "The stream {:?} cannot be upgraded: the consumer {consumer:?} of the group {:?} runs \
             Ackwell 0.1. Deploy 0.2 to all its workers and producers first. A killed worker \
             counts as live until its lease expires.",
            self.stream,
            keys.group()
        );
        Err(Error::new(ErrorKind::Incompatible, text))
    }
}
