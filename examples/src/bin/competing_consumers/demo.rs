//! Starts the server and the workers, kills one worker, and checks the result.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Instant;

use ackwell::prelude::*;
use ackwell_examples::wait_until;
use ackwell_testing::redis::streams::StreamPendingReply;
use ackwell_testing::{Process, Server, redis};
use anyhow::{Result, bail, ensure};

use crate::event_log::EventLog;
use crate::worker::{CountPrimes, GROUP, LEASE};

const LIMIT: u32 = 1_000_000;
const PRIMES_BELOW_LIMIT: usize = 78_498;
const RANGE_WIDTH: u32 = 10_000;
const RANGE_COUNT: usize = (LIMIT / RANGE_WIDTH) as usize;
const WORKERS: [&str; 3] = ["ada", "bob", "cyd"];
const KILLED_WORKER_INDEX: usize = 1;

pub async fn run() -> Result<()> {
    let server = Server::start().await?;
    let client = Client::connect(&server.url()).await?;
    let mut demo =
        Demo { event_log: EventLog::new()?, started_at: Instant::now(), reported_count: 0 };
    println!("Counting the primes below {LIMIT} on a temporary server at {}.\n", server.url());

    let starts = (0..LIMIT).step_by(RANGE_WIDTH as usize);
    let mut ranges: Vec<_> =
        starts.map(|from| CountPrimes { from, to: from + RANGE_WIDTH }).collect();
    ranges.insert(RANGE_COUNT * 3 / 4, CountPrimes { from: 9, to: 1 });
    client.publish_all(&ranges).await?;
    demo.print_event(format!("published {RANGE_COUNT} ranges, and one that runs backwards"));

    let mut workers = Vec::new();
    for name in WORKERS {
        workers.push(demo.start_worker(name, &server)?);
    }
    demo.report_progress_until(RANGE_COUNT * 3 / 10, &mut BTreeSet::new()).await?;
    let mut orphaned_ranges =
        demo.kill_worker(WORKERS[KILLED_WORKER_INDEX], workers.remove(KILLED_WORKER_INDEX)).await?;
    demo.report_progress_until(RANGE_COUNT, &mut orphaned_ranges).await?;

    wait_until("every message is acknowledged", async || Ok(count_pending(&server).await? == 0))
        .await?;
    for worker in workers {
        stop_worker(worker).await?;
    }
    demo.report_shares()?;
    report_dead_letter(&client).await
}

struct Demo {
    event_log: EventLog,
    started_at: Instant,
    /// How many ranges were finished at the last line of progress.
    reported_count: usize,
}

impl Demo {
    fn print_event(&self, message: String) {
        println!("{:5.1}s  {message}", self.started_at.elapsed().as_secs_f64());
    }

    fn start_worker(&self, name: &str, server: &Server) -> Result<Process> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["worker", name, &server.url()]).stdout(self.event_log.open_writer()?);
        let process = Process::spawn(command)?;
        self.print_event(format!("started {name} as process {}", process.id()));
        Ok(process)
    }

    /// Prints progress, and which worker takes over each orphaned range, until `target_count`
    /// ranges are finished.
    async fn report_progress_until(
        &mut self,
        target_count: usize,
        orphaned_ranges: &mut BTreeSet<u32>,
    ) -> Result<()> {
        wait_until(&format!("{target_count} ranges are counted"), async || {
            let finished = self.event_log.list_finished()?;
            orphaned_ranges.retain(|from| {
                let Some((new_worker, _)) = finished.get(from) else { return true };
                self.print_event(format!(
                    "{new_worker} took over {} and finished it",
                    format_range(*from)
                ));
                false
            });
            let done = finished.len();
            if done / 10 > self.reported_count / 10 {
                self.reported_count = done;
                let shares = WORKERS.map(|name| {
                    let share = finished.values().filter(|(worker, _)| worker == name).count();
                    format!("{name} {share:2}")
                });
                let bar = "#".repeat(done * 20 / RANGE_COUNT);
                self.print_event(format!(
                    "[{bar:.<20}] {done:3}/{RANGE_COUNT}   {}",
                    shares.join("   ")
                ));
            }
            Ok(done >= target_count)
        })
        .await
    }

    /// Returns the ranges that the worker was counting when it was killed.
    async fn kill_worker(&self, name: &str, mut process: Process) -> Result<BTreeSet<u32>> {
        let mut unfinished = BTreeSet::new();
        wait_until(&format!("{name} is busy"), async || {
            // SIGSTOP keeps it from finishing a range between the check and the kill.
            process.freeze()?;
            unfinished = self.event_log.list_unfinished(name)?;
            if unfinished.is_empty() {
                process.thaw()?;
            }
            Ok(!unfinished.is_empty())
        })
        .await?;
        process.kill()?;
        let ranges: Vec<_> = unfinished.iter().copied().map(format_range).collect();
        self.print_event(format!(
            "killed {name} with SIGKILL while it held {}",
            ranges.join(" and ")
        ));
        self.print_event(format!(
            "the others continue, and {name}'s lease expires within {LEASE:?}"
        ));
        Ok(unfinished)
    }

    fn report_shares(&self) -> Result<()> {
        let finished = self.event_log.list_finished()?;
        println!("\nShares");
        for (index, name) in WORKERS.into_iter().enumerate() {
            let share = finished.values().filter(|(worker, _)| worker == name).count();
            let suffix = if index == KILLED_WORKER_INDEX { " (killed)" } else { "" };
            println!("  {name} {share:3} {}{suffix}", "#".repeat(share));
        }
        let primes: usize = finished.values().map(|(_, primes)| primes).sum();
        ensure!(primes == PRIMES_BELOW_LIMIT, "counted {primes} primes, not {PRIMES_BELOW_LIMIT}");
        println!("\nAll {} ranges were handled, and Redis has none pending.", finished.len());
        println!("Their counts add up to {primes}, the known number of primes below {LIMIT}.");
        Ok(())
    }
}

fn format_range(from: u32) -> String {
    format!("{from}..{}", from + RANGE_WIDTH)
}

/// How many entries the group has read and not acknowledged, on the stream and its retry lane.
async fn count_pending(server: &Server) -> Result<usize> {
    let (mut connection, stream) = (server.connection().await?, CountPrimes::STREAM);
    let mut count = 0;
    for lane in [stream.to_owned(), format!("{{{stream}}}:retry:{GROUP}")] {
        let reply: StreamPendingReply =
            redis::cmd("XPENDING").arg(lane).arg(GROUP).query_async(&mut connection).await?;
        count += reply.count();
    }
    Ok(count)
}

async fn stop_worker(mut worker: Process) -> Result<()> {
    worker.terminate()?;
    wait_until("a worker has shut down", async || match worker.exit_status()? {
        Some(status) if !status.success() => bail!("a worker exited with {status}"),
        status => Ok(status.is_some()),
    })
    .await
}

async fn report_dead_letter(client: &Client) -> Result<()> {
    let letters = client.dead_letters(CountPrimes::STREAM, GROUP).page(None, 10).await?;
    let [letter] = &letters[..] else { bail!("expected one dead letter, found {letters:?}") };
    let CountPrimes { from, to } = letter.decode()?;
    ensure!(
        from > to && letter.reason() == Reason::Permanent,
        "unexpected dead letter: {letter:?}"
    );
    println!("\nOne dead letter");
    println!("  id      {}", letter.id());
    println!("  reason  {}", letter.reason());
    println!("  cause   {}", letter.error());
    Ok(())
}
