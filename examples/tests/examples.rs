//! Runs each example as a user would, and checks its output.

use std::fs;
use std::process::Command;

use ackwell::prelude::*;
use ackwell_examples::wait_until;
use ackwell_testing::{Process, Server};
use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

fn run_example(program: &str) -> Result<String> {
    let output = Command::new(program).output()?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "{program} exited with {}:\n{stdout}{stderr}", output.status);
    Ok(stdout)
}

#[track_caller]
fn assert_in_order(output: &str, parts: &[&str]) {
    let mut rest = output;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("{part:?} is missing or out of order in:\n{output}")
        };
        rest = after;
    }
}

#[test]
fn readme_contains_the_whole_quick_start_in_under_twenty_lines() {
    let (_summary, program) = include_str!("../src/bin/quick_start.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../README.md").contains(&format!("```rust,no_run\n{program}```")));
    assert!(program.lines().filter(|line| !line.is_empty()).count() < 20);
}

#[tokio::test]
async fn quick_start_handles_its_message_and_stops_on_a_signal() -> Result<()> {
    let (server, output) = (Server::start().await?, NamedTempFile::new()?);
    let mut command = Command::new(env!("CARGO_BIN_EXE_quick_start"));
    command.env("REDIS_URL", server.url()).stdout(output.reopen()?);
    let mut program = Process::spawn(command)?;

    let greeting = "Hello, world! This is message greetings/";
    wait_until("the greeting is printed", async || {
        Ok(fs::read_to_string(&output)?.starts_with(greeting))
    })
    .await?;
    program.terminate()?;
    wait_until("the program exits", async || Ok(program.exit_status()?.is_some())).await?;
    assert!(program.exit_status()?.unwrap().success());
    assert_eq!(fs::read_to_string(&output)?.lines().count(), 1);
    Ok(())
}

#[test]
fn competing_consumers_survive_a_kill_and_leave_one_dead_letter() {
    let output = run_example(env!("CARGO_BIN_EXE_competing_consumers")).unwrap();
    assert_in_order(
        &output,
        &[
            "killed bob with SIGKILL while it held",
            "took over",
            "100/100",
            "All 100 ranges were handled",
            "add up to 78498",
            "One dead letter",
            "permanent",
            "the range 9..1 runs backwards",
        ],
    );
}

#[tokio::test]
async fn busy_shop_runs_its_command_against_a_server_with_dead_letters() -> Result<()> {
    let (directory, mut command) =
        (tempfile::tempdir()?, Command::new(env!("CARGO_BIN_EXE_busy_shop")));
    let script =
        r#"printf %s "$REDIS_URL" > new; mv new url; while [ -e url ]; do sleep 0.1; done"#;
    command.args(["sh", "-c", script]).current_dir(&directory);
    let (mut shop, url) = (Process::spawn(command)?, directory.path().join("url"));
    wait_until("the command runs", async || Ok(url.exists())).await?;

    let client = Client::connect(&fs::read_to_string(&url)?).await?;
    let dead = client.dead_letters("orders", "billing");
    wait_until("all failing orders are dead-lettered", async || Ok(dead.count().await? == 2400))
        .await?;
    assert_eq!(dead.summary().await?.causes.len(), 2);
    fs::remove_file(url)?;
    wait_until("the example exits with its command", async || Ok(shop.exit_status()?.is_some()))
        .await
}

#[test]
fn fan_out_retries_in_one_group_only() {
    let output = run_example(env!("CARGO_BIN_EXE_fan_out")).unwrap();
    assert_in_order(
        &output,
        &["order 2 failed", "charged order 2 on attempt 2", "each of the 3 orders once"],
    );
    assert_eq!(output.matches("packed order 2").count(), 1);
}

#[test]
fn dead_letter_is_handled_after_replay() {
    let output = run_example(env!("CARGO_BIN_EXE_dead_letters")).unwrap();
    assert_in_order(
        &output,
        &[
            "attempt 1: failed",
            "attempt 2: failed",
            "attempt 3: failed",
            "failed after 3 attempts: the gateway is down",
            "attempt 1: charged 4200 cents",
            "no dead letter is left",
        ],
    );
}

#[test]
fn order_events_keep_their_order_through_a_failure() {
    let output = run_example(env!("CARGO_BIN_EXE_order_events")).unwrap();
    assert_in_order(&output, &["so its later events wait", "shipped, in that order"]);
}

#[test]
fn flash_sale_never_oversells() {
    let output = run_example(env!("CARGO_BIN_EXE_flash_sale")).unwrap();
    assert_eq!(output.matches("to the first who asked").count(), 2, "{output}");
}

#[test]
fn unpaid_orders_close_on_time_unless_paid_or_extended() {
    let output = run_example(env!("CARGO_BIN_EXE_unpaid_orders")).unwrap();
    assert_in_order(
        &output,
        &[
            "20 minutes: {1: Paid, 2: Unpaid, 3: Unpaid, 4: Paid}",
            "order 4 was paid as its timer fired",
            "30 minutes: {1: Paid, 2: Unpaid, 3: Closed, 4: Paid}",
            "45 minutes: {1: Paid, 2: Closed, 3: Closed, 4: Paid}",
        ],
    );
    assert!(!output.contains("order 1"), "{output}");
}

#[test]
fn webhooks_keep_tenants_apart_and_lose_nothing_to_a_pause_or_an_outage() {
    let output = run_example(env!("CARGO_BIN_EXE_webhooks")).unwrap();
    assert_in_order(
        &output,
        &["quiet got", "busy got all its 500", "strict waits for HandlerPause"],
    );
    assert_in_order(
        &output,
        &["offline waits for KeyBreaker", "offline got all its 20", "closed: 410"],
    );
    let strict_wait = output.split_once("strict got all its 10 events after ").unwrap().1;
    assert!(strict_wait.split(' ').next().unwrap().parse::<u32>().unwrap() >= 120, "{output}");
    assert_eq!(output.matches("gave up").count(), 1, "{output}");
}

#[test]
fn batch_writer_dead_letters_only_invalid_readings() {
    let output = run_example(env!("CARGO_BIN_EXE_batch_writer")).unwrap();
    for part in ["wrote 998 rows", "sensor 13: it is below", "sensor 777: a foreign key"] {
        assert!(output.contains(part), "{output}");
    }
}

#[test]
fn broadcast_reaches_every_cache() {
    let output = run_example(env!("CARGO_BIN_EXE_cache_invalidation")).unwrap();
    assert_eq!(output.matches(r#"holds {"coffee"}"#).count(), 3, "{output}");
    assert_eq!(output.matches("holds {}").count(), 3, "{output}");
}

#[test]
fn balances_are_exact_after_every_kill() {
    let output = run_example(env!("CARGO_BIN_EXE_money")).unwrap();
    let steps = ["killed a worker", "killed a relay", "killed Redis", "resent all 500", "is exact"];
    assert_in_order(&output, &steps);
}

#[test]
fn row_import_sends_one_notification() {
    let output = run_example(env!("CARGO_BIN_EXE_row_import")).unwrap();
    let notifications: Vec<_> =
        output.lines().filter(|line| line.starts_with("notification")).collect();
    assert_eq!(notifications, ["notification: finished, 10 failed"]);
}

#[test]
fn order_workflow_ships_or_compensates_and_a_replay_repeats_nothing() {
    let output = run_example(env!("CARGO_BIN_EXE_order_workflow")).unwrap();
    let failure = "order 3: The job failed (permanent): the card was declined";
    let expected = [
        "order 1: reserved",
        "order 1: charged",
        "order 1: shipped",
        "order 1 is on its way",
        "order 2: reserved",
        "order 2: released",
        "order 2 is not paid within a day",
        "order 3: reserved",
        "order 3: released",
        failure,
        failure,
    ];
    assert_eq!(
        output.lines().filter(|line| line.starts_with("order")).collect::<Vec<_>>(),
        expected
    );
}

/// A process of `csv_export`.
struct ExportService {
    process: Process,
    output: NamedTempFile,
    url: String,
}

impl ExportService {
    async fn start(server: &Server, output_directory: &std::path::Path) -> Result<Self> {
        let output = NamedTempFile::new()?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_csv_export"));
        command
            .arg("127.0.0.1:0")
            .arg(output_directory)
            .env("REDIS_URL", server.url())
            .stdout(output.reopen()?);
        let process = Process::spawn(command)?;
        wait_until("it listens", async || Ok(fs::read_to_string(&output)?.contains('\n'))).await?;
        let url = fs::read_to_string(&output)?
            .lines()
            .take(1)
            .collect::<String>()
            .replace("Listening on ", "");
        Ok(Self { process, output, url })
    }

    fn send_request(&self, method: &str, path: &str) -> Result<String> {
        let request =
            ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .build()
            .new_agent();
        Ok(agent.run(request.body(())?)?.body_mut().read_to_string()?)
    }

    async fn start_export(&self, row_count: u64) -> Result<String> {
        let path = format!(
            "/exports/{}",
            self.send_request("POST", &format!("/exports?row_count={row_count}"))?
        );
        wait_until("the export has progress", async || {
            let status: serde_json::Value =
                serde_json::from_str(&self.send_request("GET", &path)?)?;
            Ok(status["progress"][1] == row_count)
        })
        .await?;
        Ok(path)
    }
}

#[tokio::test]
async fn csv_export_shows_progress_is_cancelled_and_survives_a_kill() -> Result<()> {
    let (server, output_directory) = (Server::start().await?, tempfile::tempdir()?);
    let mut service = ExportService::start(&server, output_directory.path()).await?;
    let cancelled = service.start_export(1_000_000_000).await?;
    assert_eq!(service.send_request("DELETE", &cancelled)?, "true");
    assert_eq!(service.send_request("GET", &format!("{cancelled}/url"))?, "The job was cancelled.");

    let export = service.start_export(100_000).await?;
    service.process.kill()?;
    let service = ExportService::start(&server, output_directory.path()).await?;
    let url = service.send_request("GET", &format!("{export}/url"))?;
    let expected: String =
        (0..100_000).map(|index| format!("{index},customer-{index}\n")).collect();
    assert!(service.send_request("GET", &url)? == expected, "{url} has other rows");
    let output = fs::read_to_string(&service.output)?;
    assert!(output.contains("starts at row") && !output.contains("starts at row 0"), "{output}");
    Ok(())
}
