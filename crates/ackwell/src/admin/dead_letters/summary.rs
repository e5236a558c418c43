use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::SystemTime;

use ackwell_core::Reason;

use super::mask::mask_error;
use super::{DeadLetter, Position};

/// Above this count, the rarer half of the causes is evicted, which bounds memory.
const MAX_CAUSES: usize = 10_000;
const MAX_TYPE_NAME_CHARS: usize = 256;

/// Dead letters, counted by cause.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The number of letters.
    pub total: u64,
    /// How many of them a handler has marked as resolved.
    pub resolved: u64,
    /// The most frequent first.
    pub causes: Vec<Cause>,
    /// The number of letters that are in no cause, because there were over 10,000 causes.
    pub uncounted: u64,
}

/// Dead letters that have the same type, reason and masked error.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cause {
    /// The message's type, or the empty name for entries with none.
    pub type_name: String,
    /// Why they are dead letters.
    pub reason: Reason,
    /// The start of the error, on one line, with `#` for each number and id.
    pub error: String,
    /// The number of letters.
    pub count: u64,
    /// When the first became a dead letter.
    pub first_died_at: SystemTime,
    /// When the last became a dead letter.
    pub last_died_at: SystemTime,
    /// The position of one of them.
    pub example: Position,
}

#[derive(Default)]
pub(super) struct SummaryBuilder {
    causes: HashMap<(String, Reason, String), Cause>,
    total: u64,
    resolved_count: u64,
}

impl SummaryBuilder {
    pub fn add_letter(&mut self, letter: &DeadLetter) {
        if self.causes.len() > MAX_CAUSES {
            let mut causes: Vec<_> = self.causes.drain().collect();
            causes.sort_unstable_by_key(|(_, cause)| Reverse(cause.count));
            self.causes.extend(causes.into_iter().take(MAX_CAUSES / 2));
        }
        let type_name =
            letter.type_name().unwrap_or_default().chars().take(MAX_TYPE_NAME_CHARS).collect();
        let key = (type_name, letter.reason(), mask_error(letter.error()));
        let died_at = letter.died_at();
        let cause = self.causes.entry(key).or_insert_with_key(|(type_name, reason, error)| Cause {
            type_name: String::clone(type_name),
            reason: *reason,
            error: error.clone(),
            count: 0,
            first_died_at: died_at,
            last_died_at: died_at,
            example: letter.position(),
        });
        cause.first_died_at = cause.first_died_at.min(died_at);
        cause.last_died_at = cause.last_died_at.max(died_at);
        cause.count += 1;
        self.total += 1;
        self.resolved_count += u64::from(letter.resolved_by().is_some());
    }

    pub fn build(self) -> Summary {
        let mut causes: Vec<_> = self.causes.into_values().collect();
        causes.sort_unstable_by_key(|cause| (Reverse(cause.count), cause.example));
        let uncounted = self.total - causes.iter().map(|cause| cause.count).sum::<u64>();
        Summary { total: self.total, resolved: self.resolved_count, causes, uncounted }
    }
}
