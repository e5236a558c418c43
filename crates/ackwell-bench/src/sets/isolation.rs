//! One message, key, type or partition must not stall the others.

use crate::load::Load;
use crate::measurements::isolation::{crashes, neighbours, partitions, rates};
use crate::metric::Unit::{CommandsPerSecond, Count, Rate, Seconds};
use crate::metric::{Metric, format_count};
use crate::row::Row;

pub fn rows() -> Vec<Row> {
    let rows = [list_neighbour_rows(), list_partition_rows(), list_rate_rows()];
    rows.into_iter().flatten().map(|row| row.with_single_round().in_subprocess()).collect()
}

fn list_neighbour_rows() -> Vec<Row> {
    let after_kills = Rate.titled("Batches of 100, after two kills");
    let beside_limit = Rate.titled("A handler beside one limited to 5/s");
    let restart =
        Seconds.titled("Restart of an ordered group behind a failing key").with_bound(2.0);
    vec![
        Row::new("after-kills", Load::new(6400), crashes::measure_batch_rate::<2>, [after_kills])
            .add_variant(|variant| {
                let variant = variant.with_measurement(crashes::measure_batch_rate::<0>);
                variant.with_label("ackwell, no kills").with_min_speedup(0.8)
            }),
        create_slow_type_row(65),
        create_slow_type_row(2000),
        Row::new(
            "limited-type",
            Load::new(50_000),
            neighbours::measure_rate_beside_other_type::<true>,
            [beside_limit],
        )
        .add_variant(|variant| {
            let variant =
                variant.with_measurement(neighbours::measure_rate_beside_other_type::<false>);
            variant.with_label("ackwell, no limit").with_min_speedup(0.8)
        }),
        create_unknown_type_row(200_000),
        // Release 0.1 already times out with a tenth of these.
        create_unknown_type_row(2_000_000).without_baseline(),
        Row::new(
            "failing-key",
            Load::new(1_000_000),
            neighbours::measure_restart_behind_failing_key,
            [restart],
        ),
    ]
}

fn create_slow_type_row(slow_count: usize) -> Row {
    let title = format!("Latency behind {} slow messages, p50", format_count(slow_count));
    Row::new(
        format!("slow-type-{slow_count}"),
        Load::new(slow_count),
        neighbours::measure_latency_behind_slow_type,
        [Seconds.titled(title).with_bound(0.1)],
    )
}

fn create_unknown_type_row(unknown_count: usize) -> Row {
    let title = format!("Wait behind {} of an unknown type", format_count(unknown_count));
    Row::new(
        format!("unknown-type-{unknown_count}"),
        Load::new(unknown_count),
        neighbours::measure_wait_behind_unknown_type,
        [Seconds.titled(title), Seconds.titled("The same, Redis CPU for each")],
    )
}

fn list_partition_rows() -> Vec<Row> {
    let slow =
        Seconds.titled("One-second messages on 256 partitions, concurrency 64").with_bound(10.0);
    vec![
        Row::new("slow-partitions", Load::new(512), partitions::measure_slow_backlog, [slow]),
        Row::new(
            "idle-partitions",
            Load::new(1),
            partitions::measure_idle_cost::<false>,
            create_idle_metrics("Idle on 256 partitions"),
        ),
        Row::new(
            "idle-partitions-ordered",
            Load::new(1),
            partitions::measure_idle_cost::<true>,
            create_idle_metrics("Idle on 256 partitions, ordered"),
        ),
    ]
}

fn create_idle_metrics(title: &str) -> [Metric; 2] {
    [
        Count.titled(format!("{title}: connections")).with_bound(10.0),
        CommandsPerSecond.titled(format!("{title}: commands")).with_bound(20.0),
    ]
}

fn list_rate_rows() -> Vec<Row> {
    let raised = Seconds.titled("Backlog after raising `rate_per_key` to 1,000/s").with_bound(2.0);
    let behind_key =
        Seconds.titled("Wait behind a key, with `rate` and `rate_per_key`").with_bound(1.0);
    let commands = CommandsPerSecond.titled("Commands at `rate` 100/s on 256 partitions");
    let burst = Count.titled("Starts in 100 ms after a recovery, at `rate` 20/s").with_bound(4.0);
    vec![
        Row::new("raised-rate", Load::new(200), rates::measure_raised_limit, [raised]),
        Row::new(
            "limited-key",
            Load::new(50_000),
            rates::measure_wait_behind_limited_key,
            [behind_key],
        ),
        Row::new(
            "limited-partitions",
            Load::new(20_000),
            rates::measure_limited_command_rate::<256>,
            [commands],
        )
        .add_variant(|variant| {
            let variant = variant.with_measurement(rates::measure_limited_command_rate::<1>);
            variant.with_label("ackwell, one partition").with_min_speedup(0.5)
        }),
        Row::new("recovery-burst", Load::new(5000), rates::measure_recovery_burst, [burst]),
    ]
}
