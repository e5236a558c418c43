//! Timer lateness, idle cost, and cost with many timers waiting.

use std::time::Duration;

use crate::backends::Chasquimq;
use crate::load::Load;
use crate::measurements::{latency, timers};
use crate::metric::Unit::{CommandsPerSecond, Seconds};
use crate::row::Row;

pub fn rows() -> Vec<Row> {
    let delayed = Load { delay: Some(Duration::from_millis(50)), ..Load::new(600) };
    let idle = CommandsPerSecond.titled("Commands from an idle worker").with_bound(10.0);
    let many_timers = Load { waiting: 1_000_000, ..Load::new(1000) };
    let costs =
        ["Schedule", "Cancel"].map(|work| Seconds.titled(format!("{work}, 1,000,000 waiting")));
    vec![
        Row::new(
            "lateness",
            delayed,
            latency::measure_p99,
            [Seconds.titled("Timer lateness, p99")],
        )
        .add_variant(|variant| {
            let peer = variant.with_backend(&Chasquimq::DEFAULT_POLL).with_min_speedup(10.0);
            peer.with_label("chasquimq, its default poll of 100 ms")
        })
        .add_variant(|variant| {
            variant.with_backend(&Chasquimq::TUNED).with_label("chasquimq, polling every 10 ms")
        }),
        Row::new("idle", Load::new(1), timers::measure_idle_commands, [idle]),
        Row::new("many-timers", many_timers, timers::measure_schedule_and_cancel, costs)
            .add_variant(|variant| {
                variant
                    .with_load_change("1,000 waiting", |load| load.waiting = 1000)
                    .with_min_speedup(0.5)
            })
            .with_kept_data(),
    ]
}
