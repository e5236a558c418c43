//! Fan-out and fan-in, and the cost of suspended jobs.

use crate::backends::BullMqOfficial;
use crate::load::{Feature, Load};
use crate::measurements::jobs;
use crate::metric::Unit::{CommandsPerSecond, Rate};
use crate::metric::format_count;
use crate::row::Row;

pub fn rows() -> Vec<Row> {
    let suspended = Load { feature: Feature::Suspended, ..Load::new(1_000_000) };
    let commands = CommandsPerSecond.titled("Commands with 1,000,000 suspended jobs");
    let rows = [
        create_children_row("children", 100_000).add_peer(&BullMqOfficial, 2.0).add_variant(
            |variant| variant.with_load_change("10,000 children", |load| load.messages = 10_000),
        ),
        create_children_row("children-million", 1_000_000)
            .add_variant(|variant| {
                let change = |load: &mut Load| load.messages = 100_000;
                variant.with_load_change("100,000 children", change).with_min_speedup(0.8)
            })
            .with_single_round(),
        Row::new("suspended", suspended, jobs::measure_suspended_commands, [commands])
            .add_variant(|variant| {
                let change = |load: &mut Load| load.messages = 1;
                variant.with_load_change("one suspended job", change).with_min_speedup(0.8)
            })
            .with_single_round(),
    ];
    rows.map(Row::without_baseline).into()
}

fn create_children_row(name: &str, child_count: usize) -> Row {
    let load = Load { feature: Feature::Children, ..Load::new(child_count) };
    let title = format!("Fan-out and fan-in of {} children", format_count(child_count));
    Row::new(name, load, jobs::measure_child_rate, [Rate.titled(title)])
}
