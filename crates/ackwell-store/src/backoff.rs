use std::time::Duration;

const MIN_DELAY: Duration = Duration::from_millis(20);

/// Exponential backoff with jitter. The first delay is zero.
pub struct RetryBackoff {
    base_delay: Duration,
    max_delay: Duration,
}

impl RetryBackoff {
    pub fn up_to(max_delay: Duration) -> Self {
        Self { base_delay: Duration::ZERO, max_delay }
    }

    pub fn reset(&mut self) {
        self.base_delay = Duration::ZERO;
    }

    pub fn next_delay(&mut self) -> Duration {
        let delay = self.base_delay.mul_f64(1.0 - fastrand::f64() / 4.0);
        self.base_delay = (self.base_delay * 2).max(MIN_DELAY).min(self.max_delay);
        delay
    }
}
