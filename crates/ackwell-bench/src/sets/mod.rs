//! What is measured, and against which targets. To add a row, list it in its set.

mod adoption;
mod headline;
mod isolation;
#[cfg(feature = "current-api")]
mod jobs;
mod operations;
mod scale;
#[cfg(feature = "current-api")]
mod tenants;
mod time;
mod wide;
#[cfg(feature = "current-api")]
mod workflows;
mod worst_case;

use crate::row::Row;

pub struct Set {
    /// For `--only`.
    pub name: &'static str,
    pub title: &'static str,
    pub rows: Vec<Row>,
}

pub fn all() -> Vec<Set> {
    let set = |name, title, rows| Set { name, title, rows };
    vec![
        set("core", "Beside other queues", headline::rows()),
        set("worst-case", "Round trips, slow links and slow handlers", worst_case::rows()),
        set("isolation", "Isolation between types, keys and partitions", isolation::rows()),
        #[cfg(feature = "current-api")]
        set("jobs", "Jobs", jobs::rows()),
        #[cfg(feature = "current-api")]
        set("workflows", "Workflows", workflows::rows()),
        #[cfg(feature = "current-api")]
        set("tenants", "Many tenants on one stream", tenants::rows()),
        set("time", "Timers", time::rows()),
        set("scale", "Replicas, order and Cluster", scale::rows()),
        set("operations", "The command, the dashboard and metrics", operations::rows()),
        set("adoption", "Bridges, the outbox and plain fields", adoption::rows()),
        set("wide", "Other sizes and shapes", wide::grid()),
        set("features", "Features", wide::features()),
    ]
}
