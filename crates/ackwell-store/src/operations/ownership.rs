//! Leases: on entries in an unordered group, and on partitions in an ordered one.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::format::consumer::{EntryRef, GroupMember};
use crate::format::{Entry, EntryId, GroupKeys, Lane};
use crate::script::{Script, script};
use crate::{Result, Store};

static RENEW_LEASES: Script = script!("ownership/renew_leases");
static LEASE_PARTITION: Script = script!("ownership/lease_partition");
static RENEW_PARTITIONS: Script = script!("ownership/renew_partitions");
static VERIFY_EPOCH: Script = script!("ownership/verify_epoch");
static READ_PENDING: Script = script!("ownership/read_pending");

/// What Redis counts as a consumer's.
#[derive(Default)]
pub struct OwnedEntries {
    pub owned: Vec<EntryRef>,
    /// Those of them that were just found deleted. The consumer can still settle them.
    pub deleted: Vec<EntryRef>,
}

pub struct PartitionLeaseRequest<'a> {
    pub is_stopping: bool,
    pub is_assigned: bool,
    /// The token of the current epoch.
    pub token: Option<&'a str>,
    /// The token for a new epoch.
    pub new_token: &'a str,
    /// No entry of the partition is in flight.
    pub is_idle: bool,
    /// An owner's heartbeat that has not changed for a whole lease.
    pub expired_heartbeat: Option<&'a str>,
    /// All that may have crashed the previous owner is settled.
    pub has_recovered: bool,
    pub checkpoint: Option<&'a CheckpointUpdate>,
}

/// A `PartitionLeaseRequest` of a running consumer that expects no change of ownership.
pub struct PartitionRenewal {
    pub member: GroupMember,
    pub is_assigned: bool,
    /// The token of the current epoch.
    pub token: Option<String>,
}

/// A checkpoint to store, or with none the removal of the stored one.
#[derive(Clone, PartialEq)]
pub struct CheckpointUpdate {
    /// The token of the epoch that made it.
    pub token: String,
    pub checkpoint: Option<KeyCheckpoint>,
}

/// Says which keys the pending entries below `next_ids` belong to, so that a new owner need not
/// read them all. Those entries only ever leave the pending list, so it does not go out of date.
/// Its field names are part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyCheckpoint {
    /// For each of `Lane::READ`, the lowest id that it does not cover.
    pub next_ids: [EntryId; 4],
    pub ranges: Vec<KeyRange>,
}

/// The ids between which one key's pending entries of one lane lie, both included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    pub key: String,
    pub lane: Lane,
    pub first: EntryId,
    pub last: EntryId,
}

pub struct PartitionLeaseResponse {
    pub is_owner: bool,
    /// Whether an epoch of this consumer is current.
    pub has_epoch: bool,
    pub is_paused: bool,
    /// Whether Redis has the group.
    pub is_joined: bool,
    pub other_owner: Option<OwnerHeartbeat>,
    pub new_epoch: Option<NewEpoch>,
}

pub struct OwnerHeartbeat {
    /// It changes with each heartbeat.
    pub value: String,
    pub lease: Option<Duration>,
}

pub struct NewEpoch {
    /// How many owners in a row have crashed.
    pub crash_count: u32,
    /// The last delivered id of each of `Lane::READ`.
    pub delivered_ids: [EntryId; 4],
    pub checkpoint: Option<KeyCheckpoint>,
}

pub struct PendingPage {
    /// The page has every pending entry up to this id.
    pub end_id: EntryId,
    /// Pending ids whose entry was deleted. They are now acknowledged.
    pub deleted_ids: Vec<EntryId>,
    pub entries: Vec<PendingEntry>,
}

/// An entry, with its counts taken from the group's record of it.
pub struct PendingEntry {
    pub entry: Entry,
    pub remaining_backoff: Duration,
    pub is_poison: bool,
}

impl Store {
    /// Renews all that Redis counts as the consumer's, and its heartbeat.
    pub async fn renew_leases(
        &self,
        member: &GroupMember,
        is_stopping: bool,
    ) -> Result<OwnedEntries> {
        let command = member
            .call(&RENEW_LEASES)
            .arg(member.get_state(is_stopping))
            .arg(member.lease.as_millis());
        let lanes: Vec<(Vec<EntryId>, Vec<EntryId>)> = self.run(&command).await?;
        let mut entries = OwnedEntries::default();
        for (lane, (owned_ids, deleted_ids)) in Lane::ALL.into_iter().zip(lanes) {
            entries.owned.extend(owned_ids.into_iter().map(|id| EntryRef { lane, id }));
            entries.deleted.extend(deleted_ids.into_iter().map(|id| EntryRef { lane, id }));
        }
        Ok(entries)
    }

    /// Acquires, renews or releases the lease on a partition.
    pub async fn lease_partition(
        &self,
        member: &GroupMember,
        request: &PartitionLeaseRequest<'_>,
    ) -> Result<PartitionLeaseResponse> {
        let checkpoint = request.checkpoint.and_then(|update| update.checkpoint.as_ref());
        let packed_checkpoint =
            checkpoint.and_then(|checkpoint| rmp_serde::to_vec(checkpoint).ok());
        let command = member
            .call(&LEASE_PARTITION)
            .arg(member.get_state(request.is_stopping))
            .arg(u8::from(request.is_assigned))
            .arg(request.token.unwrap_or_default())
            .arg(request.new_token)
            .arg(u8::from(request.is_idle))
            .arg(request.expired_heartbeat.unwrap_or_default())
            .arg(u8::from(request.has_recovered))
            .arg(request.checkpoint.map_or("", |update| &update.token))
            .bytes(packed_checkpoint.unwrap_or_default().into());
        // A lease that a failover forgot could be given to a second worker.
        self.run(&command.durable()).await.map(parse_lease_reply)
    }

    /// Renews one consumer's heartbeat in partitions of one slot. A response is `None` if that
    /// partition needs [`Self::lease_partition`].
    pub async fn renew_partitions(
        &self,
        renewals: &[PartitionRenewal],
    ) -> Result<Vec<Option<PartitionLeaseResponse>>> {
        let Some(PartitionRenewal { member, .. }) = renewals.first() else { return Ok(Vec::new()) };
        let partition_keys = renewals.iter().flat_map(|renewal| {
            ["group", "consumers"].map(|part| renewal.member.keys.get_part(part))
        });
        let mut command = RENEW_PARTITIONS
            .call_with_extra_keys(member.keys.all(), partition_keys)
            .arg(&member.consumer)
            .arg(member.get_state(false));
        for PartitionRenewal { token, is_assigned, .. } in renewals {
            command = command.arg(token.as_deref().unwrap_or_default()).arg(u8::from(*is_assigned));
        }
        let replies: Vec<Option<LeaseReply>> = self.run(&command.durable()).await?;
        Ok(replies.into_iter().map(|reply| reply.map(parse_lease_reply)).collect())
    }

    /// Returns whether the epoch of `token` is current, and has received every entry since it began.
    pub async fn verify_epoch(&self, keys: &GroupKeys, token: &str) -> Result<bool> {
        self.run(&VERIFY_EPOCH.call_for(keys).arg(token)).await
    }

    /// Reads a page of an ordered group's pending entries from `first` to `last`.
    pub async fn read_pending_entries(
        &self,
        keys: &GroupKeys,
        lane: Lane,
        [first, last]: [EntryId; 2],
        max_bytes: usize,
    ) -> Result<PendingPage> {
        type Tries = ((u64, u64, bool), Option<u64>, u64);
        let command =
            READ_PENDING.call_for(keys).static_arg(lane.name()).args([first, last]).arg(max_bytes);
        let (end_id, deleted_ids, rows): (_, _, Vec<(Entry, Option<Tries>)>) =
            self.run(&command.with_transfer_bytes(max_bytes)).await?;
        let mut entries = Vec::with_capacity(rows.len());
        for (mut entry, tries) in rows {
            if lane == Lane::Main {
                entry.reset_delivery_state();
            }
            let mut pending =
                PendingEntry { entry, remaining_backoff: Duration::ZERO, is_poison: false };
            if let Some(((attempts, crash_count, is_poison), unhandled_since_ms, backoff_ms)) =
                tries
            {
                let metadata = pending.entry.metadata_mut();
                metadata.attempts = attempts.try_into().unwrap_or(u32::MAX);
                metadata.crash_count = crash_count.try_into().unwrap_or(u32::MAX);
                metadata.unhandled_since_ms = unhandled_since_ms;
                pending.remaining_backoff = Duration::from_millis(backoff_ms);
                pending.is_poison = is_poison;
            }
            entries.push(pending);
        }
        Ok(PendingPage { end_id, deleted_ids, entries })
    }
}

/// The flags, another owner's heartbeat, and a new epoch.
type LeaseReply = (
    (bool, bool, bool, bool),
    Option<(String, Option<u64>)>,
    Option<(u64, Vec<EntryId>, Option<Bytes>)>,
);

fn parse_lease_reply((flags, owner, epoch): LeaseReply) -> PartitionLeaseResponse {
    let (is_owner, has_epoch, is_paused, is_joined) = flags;
    let other_owner = owner.map(|(value, lease_ms)| OwnerHeartbeat {
        value,
        lease: lease_ms.map(Duration::from_millis),
    });
    let new_epoch = epoch.and_then(|(crash_count, delivered_ids, checkpoint)| {
        Some(NewEpoch {
            crash_count: crash_count.try_into().unwrap_or(u32::MAX),
            delivered_ids: delivered_ids.try_into().ok()?,
            checkpoint: checkpoint.and_then(|packed| rmp_serde::from_slice(&packed).ok()),
        })
    });
    PartitionLeaseResponse { is_owner, has_epoch, is_paused, is_joined, other_owner, new_epoch }
}
