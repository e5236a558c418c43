//! Reading and replaying dead letters.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{dashboard, drain, status};
use crate::backends::{GROUP, STREAM, TYPE};
use crate::cli::{self, CommandResult};
use crate::load::Load;
use crate::metric::format_count;
use crate::order::Order;
use crate::run::Run;

#[derive(Deserialize)]
struct Cause {
    count: usize,
}

/// Letters a second for summary, export and replay; and seconds for the dashboard's page of them.
pub async fn measure_rates(run: Run) -> Result<[f64; 4]> {
    fill(&run).await?;
    let path = format!("dead?stream={STREAM}&group={GROUP}");
    let (page, page_seconds) = dashboard::fetch_page(&run, &path).await?;
    ensure!(page.contains(&format_count(run.load.messages)), "the page lacks the count of letters");
    let [summary, export, replay] =
        commands(&run).await?.map(|result| run.load.messages as f64 / result.seconds);
    Ok([summary, export, replay, page_seconds])
}

/// The peak memory of summary, export and replay.
pub async fn measure_peak_memory(run: Run) -> Result<[f64; 3]> {
    fill(&run).await?;
    let peaks = commands(&run).await?.map(|result| result.peak_bytes);
    ensure!(!peaks.contains(&0.0), "a command ended before its memory could be read");
    Ok(peaks)
}

async fn commands(run: &Run) -> Result<[CommandResult; 3]> {
    let dead = async |verb| cli::call(run, &["dead", verb, STREAM, "--group", GROUP]).await;
    let messages = run.load.messages;

    let summary = dead("summary").await?;
    let counts: Vec<_> = summary.lines::<Cause>()?.iter().map(|cause| cause.count).collect();
    ensure!(counts == [messages], "the summary counts {counts:?}, not {messages} of one cause");

    let export = dead("export").await?;
    let exported = export.lines::<IgnoredAny>()?.len();
    ensure!(exported == messages, "{exported} letters were exported, not {messages}");

    let replay = dead("replay").await?;
    // Each must now run once, and leave no letter behind.
    drain::drain_stored(run).await?;
    Ok([summary, export, replay])
}

/// Written as the stored format says, since a worker would take far longer to fail them all.
async fn fill(run: &Run) -> Result<()> {
    let Load { messages, bytes, .. } = run.load;

    status::create_groups(run).await?;
    let key = format!("{{{STREAM}}}:dead:{GROUP}");
    let add = |commands: &mut redis::Pipeline, index: usize| {
        let id = format!("{STREAM}/1700000000000-{index}");
        let error = format!("the gateway refused order {index} with status 502");
        commands.cmd("XADD").arg(&[&key, "*", "type", TYPE, "msgpack"]);
        commands.arg(Order::new(index, bytes).encode()?);
        commands.arg(&["aw:id", &id, "aw:published_at", "1700000000000", "aw:reason", "failed"]);
        commands.arg(&["aw:error", &error, "aw:attempts", "25", "aw:consumer", "aw:bench:1:0"]);
        Ok(())
    };
    run.inspector.fill(messages, add).await
}
