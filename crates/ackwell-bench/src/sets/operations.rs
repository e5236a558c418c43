//! The latency of operator commands, through the real `ackwell` binary.

use crate::load::{Feature, Load};
use crate::measurements::{dead, drain, import, status};
use crate::metric::Unit::{Bytes, Rate, Seconds};
use crate::row::Row;

const VERBS: [&str; 3] = ["summary", "export", "replay"];

pub fn rows() -> Vec<Row> {
    let [summary, export, replay] =
        VERBS.map(|verb| Rate.titled(format!("`dead {verb}`")).with_bound(1e5));
    let page = Seconds.titled("The dashboard's page of dead letters");
    let metrics = Load { feature: Feature::Metrics, ..Load::new(100_000) };
    let mut rows = vec![
        create_status_row("status-entries", "one stream", Load::new(1_000_000), 0.1),
        create_status_row(
            "status-streams",
            "1,000 streams",
            Load { streams: 1000, ..Load::new(50_000) },
            1.0,
        ),
        Row::new("dead", Load::new(60_000), dead::measure_rates, [summary, export, replay, page]),
        Row::new(
            "publish-file",
            Load::new(50_000),
            import::measure_file,
            [Rate.titled("`publish --file`")],
        ),
        Row::new(
            "metrics",
            metrics,
            drain::measure_in_subprocess,
            [Rate.titled("Drain with metrics on")],
        )
        .add_variant(|variant| {
            variant
                .with_load_change("off", |load| load.feature = Feature::Plain)
                .with_min_speedup(0.9)
        }),
    ];
    // The peak is read from /proc.
    if cfg!(target_os = "linux") {
        let title = |verb| format!("`dead {verb}`, peak memory in one round");
        let peaks = VERBS.map(|verb| Bytes.titled(title(verb)).with_bound(f64::from(100 << 20)));
        rows.push(
            Row::new("dead-memory", Load::new(1_000_000), dead::measure_peak_memory, peaks)
                .with_single_round(),
        );
    }
    rows
}

fn create_status_row(name: &str, scope: &str, load: Load, bound: f64) -> Row {
    let [status, page, metrics] = ["`status`", "The dashboard's first page", "`/metrics`"]
        .map(|view| Seconds.titled(format!("{view}, {scope}")));
    Row::new(name, load, status::measure_durations, [status.with_bound(bound), page, metrics])
        .with_kept_data()
}
