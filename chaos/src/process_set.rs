//! The producer and worker processes, which run this same program.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use ackwell::Client;
use ackwell_testing::Process;
use anyhow::bail;

use crate::RunConfig;
use crate::event_log::EventLog;
use crate::history::EventLogReader;

/// The role of a child process.
#[derive(clap::Subcommand)]
#[expect(missing_docs, reason = "only this program passes them")]
pub enum Role {
    #[command(hide = true)]
    Producer { url: String, event_log: PathBuf, id: u32, rate: u32 },
    #[command(hide = true)]
    Worker { url: String, event_log: PathBuf, id: u32 },
}

impl Role {
    /// Runs the role, with default client settings.
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> anyhow::Result<()> {
        tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).init();
        let (Self::Producer { url, event_log, .. } | Self::Worker { url, event_log, .. }) = &self;
        let (client, event_log) = (Client::connect(url).await?, EventLog::open(event_log)?);
        match self {
            Self::Producer { id, rate, .. } => {
                crate::producer::run_producer(&client, &event_log, id, rate).await
            }
            Self::Worker { id, .. } => crate::worker::run_worker(&client, &event_log, id).await,
        }
    }
}

pub struct ChildProcess {
    pub id: u32,
    pub process: Process,
}

pub struct ProcessSet<'a> {
    config: &'a RunConfig,
    output_directory: PathBuf,
    url: String,
    pub workers: Vec<ChildProcess>,
    pub producers: Vec<ChildProcess>,
    /// A reader for the event log of every process started so far.
    pub log_readers: Vec<EventLogReader>,
}

impl<'a> ProcessSet<'a> {
    pub fn new(config: &'a RunConfig, output_directory: PathBuf, url: String) -> Self {
        let (workers, producers, log_readers) = Default::default();
        Self { config, output_directory, url, workers, producers, log_readers }
    }

    pub fn add_worker(&mut self) -> anyhow::Result<()> {
        self.spawn("worker", None).map(|worker| self.workers.push(worker))
    }

    pub fn add_producer(&mut self) -> anyhow::Result<()> {
        self.spawn("producer", Some(self.config.rate)).map(|producer| self.producers.push(producer))
    }

    fn spawn(&mut self, role: &str, rate: Option<u32>) -> anyhow::Result<ChildProcess> {
        let id = u32::try_from(self.log_readers.len())?;
        let path = self.output_directory.join(format!("{role}-{id}.jsonl"));
        self.log_readers.push(EventLogReader::create(&path)?);
        let mut command = Command::new(&self.config.program);
        command.args([role, &self.url]).arg(&path);
        command.args([id].into_iter().chain(rate).map(|value| value.to_string()));
        command.stderr(File::create(path.with_extension("log"))?);
        Ok(ChildProcess { id, process: Process::spawn(command)? })
    }

    /// Fails if a process has exited: no fault may end a process other than its target.
    pub fn check_alive(&mut self) -> anyhow::Result<()> {
        for ChildProcess { id, process } in self.workers.iter_mut().chain(&mut self.producers) {
            if let Some(status) = process.exit_status()? {
                bail!("process {id} exited unexpectedly with {status}");
            }
        }
        Ok(())
    }
}
