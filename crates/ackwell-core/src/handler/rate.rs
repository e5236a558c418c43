use std::time::Duration;

use ackwell_store::format::flow::RateRecord;
use ackwell_store::validation::validate_rate;

/// A limit on how often messages start. Starts are spread evenly, with no burst: 100 a minute is
/// one every 600 ms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    count: u32,
    period: Duration,
}

impl Rate {
    /// `count` messages in each `period`.
    pub const fn new(count: u32, period: Duration) -> Self {
        Self { count, period }
    }

    /// `count` messages a second.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` messages a minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// Returns how many messages start in each period.
    pub const fn count(self) -> u32 {
        self.count
    }

    /// Returns its period.
    pub const fn period(self) -> Duration {
        self.period
    }

    pub(crate) fn to_record(self) -> RateRecord {
        RateRecord { count: self.count, period_ms: self.period.as_micros() as f64 / 1000.0 }
    }

    pub(crate) fn from_record(record: RateRecord) -> Self {
        Self::new(record.count, Duration::from_micros((record.period_ms * 1000.0).round() as u64))
    }

    #[doc(hidden)]
    pub fn validate(self) -> Option<&'static str> {
        validate_rate(self.count, self.period)
    }

    /// The time between two starts.
    #[doc(hidden)]
    pub fn interval_ms(self) -> f64 {
        self.period.as_secs_f64() * 1000.0 / f64::from(self.count)
    }
}

/// As `count` and `period_ms`.
impl serde::Serialize for Rate {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_record().serialize(serializer)
    }
}
