//! Subprocesses, including a worker for measurements and settings that apply to a whole process.

use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};

use crate::backends::BACKENDS;
use crate::deployment::Address;
use crate::load::{Feature, Load};
use crate::measurements;
use crate::run::Run;

/// In seconds, as the manual suggests.
const BUCKETS: [f64; 7] = [0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0];

#[derive(Serialize, Deserialize)]
struct WorkerRequest {
    address: Address,
    backend: String,
    load: Load,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub rate: f64,
    pub peak_bytes: Option<f64>,
}

/// Drains the stored messages in a worker subprocess.
pub async fn drain(run: &Run) -> Result<Report> {
    Ok(serde_json::from_str(&wait_for_output(start_worker(run)?).await?)?)
}

/// Starts a worker that exits after it has handled the run's messages.
pub fn start_worker(run: &Run) -> Result<Child> {
    let backend = run.backend.name().to_owned();
    let request = WorkerRequest { address: run.address.clone(), backend, load: run.load };
    let mut worker = Command::new(env::current_exe()?);
    spawn(worker.arg("worker").arg(serde_json::to_string(&request)?).stdout(Stdio::piped()))
}

/// The entry point of the process that [`start_worker`] spawns.
pub async fn run_worker(request: String) -> Result<()> {
    let WorkerRequest { address, backend, load } = serde_json::from_str(&request)?;
    let backend = BACKENDS.iter().find(|candidate| candidate.name() == backend);
    let run = Run::new(address, *backend.context("unknown backend name")?, load).await?;
    let recorder = || PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder();
    let metrics = (load.feature == Feature::Metrics).then(recorder).transpose()?;
    let rate = measurements::drain::drain_stored(&run).await?;
    if let Some(metrics) = metrics {
        let count = format!("}} {}", load.messages);
        let is_count =
            |line: &str| line.starts_with("ackwell_messages_total") && line.ends_with(&count);
        ensure!(metrics.render().lines().any(is_count), "the metrics did not count each message");
    }
    // Not getrusage: its peak starts from the parent's size.
    let report = Report { rate, peak_bytes: read_memory_bytes("self", "VmHWM").ok() };
    println!("{}", serde_json::to_string(&report)?);
    Ok(())
}

/// Dropping the child kills it.
pub fn spawn(command: &mut Command) -> Result<Child> {
    let child = command.stdin(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
    child.with_context(|| format!("cannot run {}", command.as_std().get_program().display()))
}

/// Returns the child's stdout, or an error with its stderr if it fails.
pub async fn wait_for_output(child: Child) -> Result<String> {
    let output = child.wait_with_output().await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the subprocess exited with {}: {stderr}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

pub async fn read_output(command: &mut Command) -> Result<String> {
    wait_for_output(spawn(command.stdout(Stdio::piped()))?).await
}

/// A size in bytes from a process's status, which only Linux has.
pub fn read_memory_bytes(process: impl std::fmt::Display, field: &str) -> Result<f64> {
    let path = format!("/proc/{process}/status");
    let status = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    let kibibytes = line.with_context(|| format!("{path} has no {field}"))?;
    Ok(kibibytes.trim_start_matches(':').trim().parse::<f64>()? * 1024.0)
}
