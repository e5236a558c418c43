use std::time::{Duration, Instant};

/// One lost connection says nothing about sizes. A second within this time may.
const FAILURE_WINDOW: Duration = Duration::from_secs(5);
/// A lowered limit doubles after this long with no failure.
const GROWTH_INTERVAL: Duration = Duration::from_secs(10);
const MIN_BYTES: usize = 64 << 10;
/// A limit that grows past this is lifted.
const MAX_BYTES: usize = 32 << 20;

/// The most reply bytes to have in flight. Redis drops a connection that passes its
/// `client-output-buffer-limit`, and says nothing of why, so reads shrink while they keep failing.
#[derive(Default)]
pub(crate) struct ReplyLimit {
    /// The lowered limit, and when it was set.
    limit: Option<(usize, Instant)>,
    failed_at: Option<Instant>,
}

impl ReplyLimit {
    pub fn get_max_bytes(&mut self, now: Instant) -> usize {
        if let Some((bytes, set_at)) = self.limit
            && now >= set_at + GROWTH_INTERVAL
        {
            self.limit = (bytes < MAX_BYTES).then_some((2 * bytes, now));
        }
        self.limit.map_or(usize::MAX, |(bytes, _)| bytes)
    }

    /// Records that a connection was lost with replies of about `expected_bytes` in flight.
    pub fn record_failure(&mut self, expected_bytes: usize, now: Instant) {
        let is_repeated =
            self.failed_at.replace(now).is_some_and(|failed_at| now < failed_at + FAILURE_WINDOW);
        if is_repeated || self.limit.is_some() {
            let bytes = self.get_max_bytes(now).min(expected_bytes) / 2;
            self.limit = Some((bytes.max(MIN_BYTES), now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_halves_on_repeated_failures_and_recovers() {
        let mut now = Instant::now();
        let mut limit = ReplyLimit::default();
        limit.record_failure(4 << 20, now);
        assert_eq!(limit.get_max_bytes(now), usize::MAX);
        limit.record_failure(4 << 20, now);
        assert_eq!(limit.get_max_bytes(now), 2 << 20);
        for expected in [4 << 20, 8 << 20, 16 << 20, 32 << 20, usize::MAX] {
            now += GROWTH_INTERVAL;
            assert_eq!(limit.get_max_bytes(now), expected);
        }
    }
}
