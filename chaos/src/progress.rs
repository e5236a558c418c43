//! Tracks the workers' progress, to schedule the next fault. The checker does not use it.

use std::collections::HashMap;

use crate::event_log::Record;
use crate::{Group, MessageId};

#[derive(Default)]
pub struct Progress {
    pub confirmed_count: u64,
    /// For each producer, when it sent its latest confirmed batch.
    last_sent_at: HashMap<u32, u64>,
    /// For each producer and sequence number, a bit for each group that has finished it.
    done_groups: HashMap<u32, Vec<u8>>,
    /// Confirmed messages that some group may not have finished, with their send times.
    unfinished: Vec<(MessageId, u64)>,
}

impl Progress {
    pub fn apply_record(&mut self, record: &Record) {
        match record {
            Record::Batch(batch) if batch.is_confirmed => {
                self.confirmed_count += batch.sequence_numbers.len() as u64;
                self.last_sent_at.insert(batch.producer, batch.sent_at);
                let ids =
                    batch.sequence_numbers.clone().map(|number| MessageId(batch.producer, number));
                self.unfinished.extend(ids.map(|id| (id, batch.sent_at)));
            }
            Record::HandlerRun(run) if run.succeeded || run.id.fails_permanently() => {
                let (done_groups, number) =
                    (self.done_groups.entry(run.id.0).or_default(), run.id.1 as usize);
                done_groups.resize(done_groups.len().max(number + 1), 0);
                done_groups[number] |= 1 << run.group as u8;
            }
            _ => {}
        }
    }

    pub fn has_published_since(&self, producer: u32, time: u64) -> bool {
        self.last_sent_at.get(&producer).is_some_and(|&sent_at| sent_at >= time)
    }

    /// Returns whether every group has finished every confirmed message sent before `time`.
    pub fn has_handled_until(&mut self, time: u64) -> bool {
        let Self { done_groups, unfinished, .. } = self;
        unfinished.retain(|&(id, _)| {
            let bits = done_groups
                .get(&id.0)
                .and_then(|done_groups| done_groups.get(id.1 as usize))
                .unwrap_or(&0);
            Group::ALL.iter().any(|&group| group.must_handle(id) && bits & 1 << group as u8 == 0)
        });
        unfinished.iter().all(|&(_, sent_at)| sent_at >= time)
    }
}
