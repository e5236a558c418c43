//! The cost of replication, ordering and Cluster.

use std::time::Duration;

use crate::deployment::Layout;
use crate::load::{Feature, HandlerDuration, Load};
use crate::measurements::{cluster, drain, publish};
use crate::metric::Unit::{Rate, Seconds, Share};
use crate::row::Row;

pub fn rows() -> Vec<Row> {
    let replica = Load { layout: Layout::Replica, ..Load::new(150_000) };
    let ordered = Load { feature: Feature::Keyed { ordered: true }, ..Load::new(60_000) };
    let handler_duration = HandlerDuration::Constant(Duration::from_millis(5));
    let four = Load {
        feature: Feature::OrderedPartitions,
        workers: 4,
        handler_duration,
        ..Load::new(32_000)
    };
    let scaled = Rate.titled("Four ordered workers, 8 partitions, 5 ms handlers");
    let three = Load {
        feature: Feature::UnkeyedPartitions,
        layout: Layout::Cluster(3),
        ..Load::new(100_000)
    };
    let nodes = [
        Seconds.titled("Three primaries, 48 partitions: CPU for each message, all nodes"),
        Seconds.titled("The same, the busiest node"),
        Share.titled("The same, the furthest node from the mean").with_bound(0.1),
    ];
    vec![
        Row::new(
            "replica",
            replica,
            publish::measure_rate,
            [Rate.titled("Publish many, with a replica")],
        )
        .add_variant(|variant| {
            let change = |load: &mut Load| load.feature = Feature::NoReplicaWait;
            variant.with_load_change("not waiting for it", change).with_min_speedup(0.85)
        })
        .add_variant(|variant| {
            variant.with_load_change("no replica", |load| load.layout = Layout::Standalone)
        }),
        Row::new(
            "ordered",
            ordered,
            drain::measure_backlog,
            [Rate.titled("Drain in order, 1,000 keys")],
        )
        .add_variant(|variant| {
            let change = |load: &mut Load| load.feature = Feature::Keyed { ordered: false };
            variant.with_load_change("unordered", change).with_min_speedup(0.5)
        }),
        Row::new("ordered-workers", four, drain::measure_concurrent, [scaled]).add_variant(
            |variant| {
                let change =
                    |load: &mut Load| (load.workers, load.messages) = (1, load.messages / 4);
                variant.with_load_change("one worker", change).with_min_speedup(3.5)
            },
        ),
        Row::new("cluster", three, cluster::measure_cpu, nodes).add_variant(|variant| {
            variant.with_load_change("one primary", |load| load.layout = Layout::Cluster(1))
        }),
    ]
}
