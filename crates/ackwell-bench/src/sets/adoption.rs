//! Bridges, the outbox and entries with plain fields.

use crate::backends::Bare;
use crate::deployment::Layout;
use crate::load::{Feature, Load};
use crate::measurements::{drain, import, outbox};
use crate::metric::Unit::{Rate, Seconds};
use crate::row::{Row, Variant};

pub fn rows() -> Vec<Row> {
    let items = Load::new(80_000);
    let bridge = |kind| [Rate.titled(format!("`bridge {kind} --drain`")).with_bound(200_000.0)];
    let rows = |count| Load { layout: Layout::WithPostgres, ..Load::new(count) };
    let relay =
        [Rate.titled("Write to the outbox"), Rate.titled("Relay the outbox").with_bound(20_000.0)];
    let latency_metric =
        Seconds.titled("An outbox transaction's start to the handler, p50").with_bound(0.01);
    let fields = Load { feature: Feature::Fields, ..Load::new(100_000) };
    vec![
        Row::new("bridge-list", items, import::measure_list, bridge("list"))
            .add_variant(brpop_loop),
        Row::new("bridge-zset", items, import::measure_sorted_set, bridge("zset"))
            .add_variant(brpop_loop),
        Row::new("relay", rows(20_000), outbox::measure_rates, relay),
        Row::new("relay-latency", rows(100), outbox::measure_latency, [latency_metric]),
        Row::new("fields", fields, drain::measure_backlog, [Rate.titled("Drain `fields` entries")])
            .add_variant(|variant| {
                variant
                    .with_load_change("JSON", |load| load.feature = Feature::Json)
                    .with_min_speedup(0.8)
            }),
    ]
}

fn brpop_loop(mut variant: Variant) -> Variant {
    variant.load.messages = 4000;
    variant
        .with_backend(&Bare)
        .with_label("a BRPOP loop")
        .with_measurement(import::measure_brpop_loop)
        .with_min_speedup(5.0)
}
