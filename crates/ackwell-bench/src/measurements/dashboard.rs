//! Fetches a page from the dashboard.

use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::spawn_blocking;

use crate::run::Run;
use crate::{cli, subprocess};

/// Returns a page and its latency in seconds. The dashboard is a new process, so it has no cached
/// snapshot.
pub async fn fetch_page(run: &Run, path: &str) -> Result<(String, f64)> {
    let mut command = cli::command(run).await?;
    command.args(["dashboard", "--listen", "127.0.0.1:0"]).stdout(Stdio::piped());
    let mut dashboard = subprocess::spawn(&mut command)?;
    let mut lines = BufReader::new(dashboard.stdout.take().context("no output")?).lines();
    let Some(first_line) = lines.next_line().await? else {
        subprocess::wait_for_output(dashboard).await?;
        anyhow::bail!("the dashboard exited during startup");
    };
    let root = first_line.split(' ').find(|word| word.starts_with("http://"));
    let url = root.context("the dashboard did not print its URL")?.to_owned() + path;

    let fetch = move || {
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        Ok(agent.get(url).call()?.body_mut().read_to_string()?)
    };
    run.measure_time(async { spawn_blocking(fetch).await? }).await
}
