//! Running the real `ackwell` command.

use std::env;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use tokio::process::Command;
use tokio::sync::OnceCell;
use tokio::time::sleep;

use crate::run::Run;
use crate::subprocess;

/// One run of the command, with `--json`.
pub struct CommandResult {
    /// From starting the process to its end.
    pub seconds: f64,
    /// The last value sampled while it ran, or 0 if it exited too soon or this is not Linux.
    pub peak_bytes: f64,
    stdout: File,
}

impl CommandResult {
    pub fn lines<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        (&self.stdout).rewind()?;
        let lines = serde_json::Deserializer::from_reader(BufReader::new(&self.stdout));
        lines.into_iter().collect::<Result<_, _>>().context("ackwell printed unexpected JSON")
    }
}

pub async fn command(run: &Run) -> Result<Command> {
    static PROGRAM: OnceCell<PathBuf> = OnceCell::const_new();
    let mut command = Command::new(PROGRAM.get_or_try_init(program).await?);
    command.args(["--url", run.url()]).env_remove("ACKWELL_NAMESPACE").env_remove("ACKWELL_TOKEN");
    Ok(command)
}

/// Built only when a row needs it.
async fn program() -> Result<PathBuf> {
    if let Some(program) = env::var_os("ACKWELL_BIN") {
        return Ok(program.into());
    }
    eprintln!("Building the ackwell command.");
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "-p", "ackwell-cli", "--target-dir", "target"]);
    subprocess::read_output(cargo.current_dir(&root)).await?;
    Ok(root.join("target/release/ackwell"))
}

pub async fn call(run: &Run, args: &[&str]) -> Result<CommandResult> {
    // A file, so that no reader of a pipe competes with it.
    let (mut command, stdout) = (command(run).await?, tempfile::tempfile()?);
    command.arg("--json").args(args).stdout(stdout.try_clone()?);
    let mut peak_bytes = 0.0;
    let work = async {
        let child = subprocess::spawn(&mut command)?;
        let id = child.id().context("ackwell has no process id")?;
        let watch = async {
            loop {
                sleep(Duration::from_millis(10)).await;
                peak_bytes = subprocess::read_memory_bytes(id, "VmHWM").unwrap_or(peak_bytes);
            }
        };
        tokio::select! {
            finished = subprocess::wait_for_output(child) => finished,
            never = watch => never,
        }
    };
    let (_, seconds) =
        run.measure_time(work).await.with_context(|| format!("ackwell {}", args.join(" ")))?;
    Ok(CommandResult { seconds, peak_bytes, stdout })
}
