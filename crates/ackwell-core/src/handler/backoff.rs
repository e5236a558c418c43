use std::time::Duration;

use ackwell_store::validation::validate_wait;

/// How long a failed message waits before its next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    initial_delay: Duration,
    max_delay: Duration,
}

impl Backoff {
    /// The same wait every time.
    pub const fn fixed(wait: Duration) -> Self {
        Self { initial_delay: wait, max_delay: wait }
    }

    /// Waits `initial_delay`, then twice as long each time, up to `max_delay`. Each wait is reduced
    /// by up to 10% at random, so that messages that failed together are not retried together.
    pub const fn exponential(initial_delay: Duration, max_delay: Duration) -> Self {
        Self { initial_delay, max_delay }
    }

    pub(crate) fn validate(self) -> Option<&'static str> {
        if self.initial_delay > self.max_delay {
            Some("the first wait cannot be longer than the longest")
        } else if self.initial_delay.is_zero() && !self.max_delay.is_zero() {
            Some("a wait of zero never grows, so start with 1ms or more")
        } else {
            validate_wait(self.max_delay)
        }
    }

    /// Returns the delay after this attempt fails. `jitter` is a random number from 0 to 1.
    pub(crate) fn get_delay(self, attempt: u32, jitter: f64) -> Duration {
        if self.initial_delay == self.max_delay {
            return self.initial_delay;
        }
        let doubled =
            self.initial_delay.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1)));
        doubled.min(self.max_delay).mul_f64(1.0 - jitter / 10.0)
    }
}

/// From one second, doubling to ten minutes.
impl Default for Backoff {
    fn default() -> Self {
        Self::exponential(Duration::from_secs(1), Duration::from_secs(600))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_delays_double_and_sum_to_hours() {
        let waits =
            |jitter| (1..25).map(move |attempt| Backoff::default().get_delay(attempt, jitter));
        let seconds: Vec<_> = waits(0.0).map(|wait| wait.as_secs()).collect();
        assert_eq!(seconds[..12], [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]);
        assert_eq!(waits(0.0).sum::<Duration>().as_secs(), 9423);
        assert_eq!(waits(1.0).sum::<Duration>().as_secs(), 8480);
        assert_eq!(Backoff::default().get_delay(u32::MAX, 0.0).as_secs(), 600);
    }
}
