use ackwell_store::validation::{check, validate_partitions};

use crate::admin::inspector::Inspector;
use crate::{Error, ErrorKind, Result, Start};

impl Inspector {
    /// Sets the partition count of a stream that may not exist yet. Without this call, a stream
    /// that [`create_group`](Self::create_group) or [`publish`](Self::publish) creates has one
    /// partition.
    ///
    /// # Errors
    /// If the stream has another partition count.
    pub async fn declare(&self, stream: &str, partitions: u32) -> Result<()> {
        check("partitions", partitions, validate_partitions(partitions))?;
        for keys in self.client.keys(stream)?.split(partitions) {
            self.store().declare_partition(&keys).await?;
        }
        let stored_count = self.list_partitions(stream).await?.len();
        if stored_count == partitions as usize {
            return Ok(());
        }
        let text = format!(
            "The stream {stream:?} has {stored_count} partitions, not {partitions}. The count \
             cannot change, so use that count or a new stream."
        );
        Err(Error::new(ErrorKind::Incompatible, text))
    }

    /// Creates a group, so that messages are kept for it before its first worker starts. Returns
    /// whether it is new. An existing group keeps its position.
    pub async fn create_group(&self, stream: &str, group: &str, start: Start) -> Result<bool> {
        let partitions = self.list_partitions(stream).await?;
        let mut is_new = false;
        for keys in &partitions {
            let group_keys = keys.group(group)?;
            self.store().declare_partition(keys).await?;
            is_new |= self.store().create_group(&group_keys, start == Start::New).await?;
        }
        // The partition count is in a key of its own, which may be on another Cluster node.
        if let [first, _, ..] = &partitions[..] {
            self.store().confirm_writes(&first.get_unpartitioned()).await?;
        }
        Ok(is_new)
    }
}
