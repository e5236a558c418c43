//! The quantities that a row measures.

use num_format::{Locale, ToFormattedString};

#[derive(Clone)]
pub struct Metric {
    pub title: String,
    pub unit: Unit,
    /// The worst acceptable value for the row's first variant.
    pub bound: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// Messages per second: the only unit for which higher is better.
    Rate,
    CommandsPerSecond,
    Seconds,
    Bytes,
    Times,
    Share,
    Count,
}

impl Metric {
    pub fn with_bound(self, bound: f64) -> Self {
        Self { bound: Some(bound), ..self }
    }
}

impl Unit {
    pub fn titled(self, title: impl Into<String>) -> Metric {
        Metric { title: title.into(), unit: self, bound: None }
    }

    /// Returns the factor by which `primary` is better than `other`.
    pub fn compute_speedup(self, primary: f64, other: f64) -> f64 {
        if self == Self::Rate { primary / other } else { other / primary }
    }

    pub fn format(self, value: f64) -> String {
        const MIB: f64 = (1 << 20) as f64;
        match self {
            Self::Seconds if value.is_infinite() => "timed out".to_owned(),
            Self::Count => format_count(value.round() as usize),
            Self::Rate if value >= 100.0 => format!("{}/s", format_count(value.round() as usize)),
            Self::Rate | Self::CommandsPerSecond => format!("{value:.1}/s"),
            Self::Seconds if value < 1e-5 => format!("{:.2} µs", value * 1e6),
            Self::Seconds if value < 1e-3 => format!("{:.0} µs", value * 1e6),
            Self::Seconds if value < 1.0 => format!("{:.1} ms", value * 1e3),
            Self::Seconds => format!("{value:.2} s"),
            Self::Bytes if value < MIB / 10.0 => format!("{value:.1} B"),
            Self::Bytes => format!("{:.1} MiB", value / MIB),
            Self::Times => format!("{value:.2}×"),
            Self::Share => format!("{:.1}%", value * 100.0),
        }
    }
}

pub fn format_count(count: usize) -> String {
    count.to_formatted_string(&Locale::en)
}
