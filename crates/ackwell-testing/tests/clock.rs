//! A server's wall clock can be stepped while it runs.
#![cfg(target_os = "linux")]

use std::time::{SystemTime, UNIX_EPOCH};

use ackwell_testing::redis::{self, AsyncTypedCommands};
use ackwell_testing::{Replicated, Server, Setup};

type TestResult<T = ()> = Result<T, Box<dyn std::error::Error>>;

const HOUR_MS: i64 = 3_600_000;

fn get_host_time_ms() -> TestResult<i64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis().try_into()?)
}

async fn assert_clock_offset(server: &Server, expected_offset_ms: i64) -> TestResult {
    let mut connection = server.connection().await?;
    let before_ms = get_host_time_ms()?;
    let (seconds, microseconds): (i64, i64) =
        redis::cmd("TIME").query_async(&mut connection).await?;
    let after_ms = get_host_time_ms()?;
    let unadjusted_ms = seconds * 1_000 + microseconds / 1_000 - expected_offset_ms;
    assert!(
        (before_ms - 1..=after_ms + 1).contains(&unadjusted_ms),
        "server time minus {expected_offset_ms} ms is {unadjusted_ms}, not in {before_ms}..={after_ms}"
    );
    Ok(())
}

#[tokio::test]
async fn steps_add_up_and_persist_across_a_restart() -> TestResult {
    let mut server = Server::start_with_adjustable_clock(&[]).await?;
    assert_clock_offset(&server, 0).await?;
    server.step_clock(20_000)?;
    assert_clock_offset(&server, 20_000).await?;
    server.step_clock(-HOUR_MS)?;
    assert_clock_offset(&server, 20_000 - HOUR_MS).await?;
    server.restart().await?;
    assert_clock_offset(&server, 20_000 - HOUR_MS).await
}

#[tokio::test]
async fn forward_step_expires_keys_and_advances_entry_ids() -> TestResult {
    let server = Server::start_with_adjustable_clock(&[]).await?;
    let mut connection = server.connection().await?;
    connection.set_ex("key", "value", 600).await?;
    let before_ms = get_host_time_ms()?;
    server.step_clock(HOUR_MS)?;
    assert_eq!(connection.get("key").await?, None);
    let entry_id = connection.xadd("stream", "*", &[("field", "value")]).await?.ok_or("no id")?;
    let (entry_time_ms, _) = entry_id.split_once('-').ok_or("malformed id")?;
    assert!(entry_time_ms.parse::<i64>()? >= before_ms + HOUR_MS - 1, "{entry_id}");
    Ok(())
}

#[tokio::test]
async fn each_node_of_a_layout_has_its_own_clock() -> TestResult {
    let layout = Replicated::start_with(1, &Setup::default().adjustable_clock()).await?;
    layout.nodes()[1].step_clock(-5_000)?;
    assert_clock_offset(&layout.nodes()[0], 0).await?;
    assert_clock_offset(&layout.nodes()[1], -5_000).await
}

#[tokio::test]
async fn step_without_an_adjustable_clock_names_the_remedy() -> TestResult {
    let error = Server::start().await?.step_clock(1).unwrap_err();
    assert!(error.to_string().contains("start_with_adjustable_clock"), "{error}");
    Ok(())
}
