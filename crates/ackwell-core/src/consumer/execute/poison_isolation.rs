//! Finds a message that kills its process, by running fewer candidates at once after each crash.
//! Other messages are never held back. A crash ends every worker of a process, so they share the limit.

use std::collections::BTreeMap;

use ackwell_store::format::constants::CANDIDATE_CRASH_COUNT;
use parking_lot::Mutex;

pub(crate) static PROCESS_LIMITER: CandidateLimiter = CandidateLimiter::new();

/// Returns the most limited candidates that may run beside and including this message, or `None`
/// if it has no limit. `capacity` is the most messages that its handler runs at once.
pub(crate) fn get_candidate_limit(crash_count: u32, capacity: usize) -> Option<usize> {
    let narrowing_count =
        crash_count.checked_sub(CANDIDATE_CRASH_COUNT).filter(|count| *count > 0)?;
    Some((capacity / 4_usize.saturating_pow(narrowing_count)).max(1))
}

pub(crate) struct CandidateLimiter {
    /// How many candidates are running, by their limit.
    running: Mutex<BTreeMap<usize, usize>>,
}

impl CandidateLimiter {
    pub const fn new() -> Self {
        Self { running: Mutex::new(BTreeMap::new()) }
    }

    /// Takes a permit for up to `count` candidates that have this `limit`.
    pub fn try_acquire(&'static self, limit: usize, count: usize) -> Option<CandidatePermit> {
        let mut running = self.running.lock();
        let count = count_free(&running, limit).min(count);
        if count == 0 {
            return None;
        }
        *running.entry(limit).or_default() += count;
        Some(CandidatePermit { limiter: self, limit, count })
    }

    pub fn has_free_permit(&self) -> bool {
        count_free(&self.running.lock(), usize::MAX) > 0
    }
}

/// The lowest limit holds for all, so that a crash has no more candidates than that.
fn count_free(running: &BTreeMap<usize, usize>, limit: usize) -> usize {
    let lowest_limit = running.keys().next().map_or(limit, |lowest| limit.min(*lowest));
    lowest_limit.saturating_sub(running.values().sum())
}

pub(crate) struct CandidatePermit {
    limiter: &'static CandidateLimiter,
    limit: usize,
    pub count: usize,
}

impl CandidatePermit {
    pub fn is_exclusive(&self) -> bool {
        self.limit == 1
    }
}

impl Drop for CandidatePermit {
    fn drop(&mut self) {
        let mut running = self.limiter.running.lock();
        *running.entry(self.limit).or_default() -= self.count;
        running.retain(|_, count| *count > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_falls_to_a_quarter_with_each_crash_after_the_second() {
        let limits: Vec<_> =
            [0, 2, 3, 4, 5, u32::MAX].map(|count| get_candidate_limit(count, 64)).into();
        assert_eq!(limits, [None, None, Some(16), Some(4), Some(1), Some(1)]);
    }

    #[test]
    fn lowest_running_limit_holds_for_all_candidates() {
        static LIMITER: CandidateLimiter = CandidateLimiter::new();
        let first = LIMITER.try_acquire(4, 3).unwrap();
        assert!(LIMITER.try_acquire(1, 1).is_none());
        assert_eq!(LIMITER.try_acquire(16, 9).unwrap().count, 1);
        drop(first);
        let _exclusive = LIMITER.try_acquire(1, 5).unwrap();
        assert!(!LIMITER.has_free_permit());
    }
}
