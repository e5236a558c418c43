//! The latency of stream status, in the command and in the dashboard.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::dashboard;
use crate::backends::{GROUP, TYPE, streams};
use crate::cli;
use crate::metric::format_count;
use crate::order::Order;
use crate::run::Run;

#[derive(Deserialize)]
struct Stream {
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    backlog: usize,
}

/// Seconds for `ackwell status`, for the dashboard's first page, and for its `/metrics`.
pub async fn measure_durations(run: Run) -> Result<[f64; 3]> {
    if run.is_fresh {
        fill(&run).await?;
    }
    let messages = run.load.messages;

    let status = cli::call(&run, &["status"]).await?;
    let groups = status.lines::<Stream>()?.into_iter().flat_map(|stream| stream.groups);
    let backlog: usize = groups.map(|group| group.backlog).sum();
    ensure!(backlog == messages, "status shows a backlog of {backlog}, not {messages}");

    let (page, page_seconds) = dashboard::fetch_page(&run, "").await?;
    ensure!(page.contains(&format!(">{}<", format_count(messages))), "the page lacks the backlog");

    let (metrics, metrics_seconds) = dashboard::fetch_page(&run, "metrics").await?;
    let gauges = metrics.lines().filter(|line| line.starts_with("ackwell_backlog{"));
    let backlog: usize =
        gauges.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum();
    ensure!(backlog == messages, "/metrics shows a backlog of {backlog}, not {messages}");

    Ok([status.seconds, page_seconds, metrics_seconds])
}

/// As another language would publish: this program has types for only so many streams.
async fn fill(run: &Run) -> Result<()> {
    let names = streams(&run.load);
    let add = |commands: &mut redis::Pipeline, index: usize| {
        let payload = Order::new(index, run.load.bytes).encode()?;
        let stream = &names[index % names.len()];
        commands.cmd("XADD").arg(&[stream, "*", "type", TYPE, "msgpack"]).arg(payload);
        Ok(())
    };
    run.inspector.fill(run.load.messages, add).await?;
    create_groups(run).await
}

pub async fn create_groups(run: &Run) -> Result<()> {
    for stream in streams(&run.load) {
        cli::call(run, &["group", "create", &stream, GROUP]).await?;
    }
    Ok(())
}
