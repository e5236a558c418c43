#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::process::Stdio;

use tokio::io::AsyncReadExt;

use crate::app::BillingHandler;
use crate::fixture::{CommandOutput, Fixture, run};

async fn publish(fixture: &Fixture, options: &str, input: impl AsRef<[u8]>) -> CommandOutput {
    run(fixture.command(&format!("publish orders order {options}")), input.as_ref()).await
}

#[tokio::test]
async fn common_file_encodings_and_layouts_are_read() {
    let fixture = Fixture::start().await;
    let lines = "{\"a\":\"é\"}\n{\"a\":2}\n";
    let utf16 = format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (count, file) in (1..).zip([
        lines.into(),
        "\u{feff}\r\n{\"a\":\"é\"}  \r\n\r\n{\"a\":2}".into(),
        "[\n  {\n    \"a\": \"é\"\n  },\n  {\"a\": 2}\n]\n".into(),
        utf16,
    ]) {
        let (path, file): (_, Vec<u8>) = (tempfile::NamedTempFile::new().unwrap(), file);
        std::fs::write(&path, file).unwrap();
        publish(&fixture, &format!("--file {:?}", path.path()), "").await.ok();
        assert_eq!(
            fixture.run("tail orders --json").await.get_field_values("/payload/a"),
            ["é", "2"].repeat(count).as_slice()
        );
    }
}

#[tokio::test]
async fn invalid_line_is_named_and_nothing_is_published() {
    let (fixture, valid) = (Fixture::start().await, "{\"id\":1}\n".repeat(3000));
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    for (invalid, options) in
        [(&b"{id:1}"[..], ""), (b"\"\xe9\"", ""), (deep.as_bytes(), ""), (b"{}", "--id-field id")]
    {
        publish(&fixture, options, [valid.as_bytes(), invalid, b"\n{\"id\":2}"].concat())
            .await
            .assert_error("ine 3001");
    }
    publish(&fixture, "", " \n").await.assert_error("no message");
    publish(&fixture, "--file /no/such.json", "").await.assert_error("/no/such.json");
    publish(&fixture, "'{a:1}'", "").await.assert_error("not JSON");
    publish(&fixture, "--dry-run --partitions 2", &valid).await.ok();
    assert_eq!(fixture.redis::<u64>(&["DBSIZE"]).await, 0);

    fixture.run("group create orders billing").await.ok();
    fixture.run("stream set orders --max-backlog 2000").await.ok();
    publish(&fixture, "", &valid).await.assert_error("capacity for 2,000 of 3,000");
    assert_eq!(fixture.get_group_status("orders", "billing").await["backlog"], 0);
}

#[tokio::test]
async fn ids_make_publishing_a_file_idempotent() {
    let (fixture, file) = (Fixture::start().await, "{\"id\":18446744073709551616}\n{\"id\":\"b\"}");
    let first = publish(&fixture, "--id-field id -H by=ops --json", file).await;
    assert_eq!(first.get_field_values("/id"), ["18446744073709551616", "b"]);
    assert!(publish(&fixture, "--id-field id", file).await.ok().contains("skipped 2 duplicates"));
    assert_eq!(
        fixture.run("tail orders --json").await.get_field_values("/headers/by"),
        ["ops", "ops"]
    );
}

#[tokio::test]
async fn key_selects_the_same_partition_as_in_the_application() {
    let (fixture, handler) = (Fixture::start().await, BillingHandler::default());
    let _worker = handler.start(&fixture, |settings| settings.ordered(true));
    fixture.wait_for_group("billing", |status| status.is_ordered).await;
    for n in 0..6 {
        let line = format!(r#"publish sales sale '{{"n":{n},"currency":"EUR"}}' --json"#);
        fixture.run(&line).await.assert_error("--key-field");
        let ids = [
            fixture.run(&format!("{line} --key-field n")).await.get_field_values("/id").remove(0),
            fixture.publish_sale(n, "EUR").await,
        ];
        assert_eq!(ids[0].split('/').next(), ids[1].split('/').next());
    }
    fixture.wait_until_drained("billing", 0).await;
    assert_eq!(handler.get_handled_numbers().len(), 12);
}

/// More than two batches.
const LARGE_MESSAGE_COUNT: usize = 40_000;

fn build_json_lines(message_count: usize) -> String {
    (0..message_count).map(|index| format!("{{\"n\":{index}}}\n")).collect()
}

fn write_file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[tokio::test]
async fn invalid_last_line_of_a_large_input_prevents_every_batch() {
    let fixture = Fixture::start().await;
    // The padding makes the command spool standard input to a file.
    let input = " ".repeat(2 << 20) + &build_json_lines(LARGE_MESSAGE_COUNT) + "{";
    publish(&fixture, "", input).await.assert_error("Line 40001");
    assert_eq!(fixture.redis::<u64>(&["DBSIZE"]).await, 0);
}

#[tokio::test]
async fn closed_standard_output_does_not_stop_publishing() {
    let fixture = Fixture::start().await;
    let file = write_file(&build_json_lines(LARGE_MESSAGE_COUNT));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = fixture.command("publish orders order --json --file");
    assert!(command.arg(file.path()).stdout(writer).status().unwrap().success());
    assert_eq!(fixture.redis::<usize>(&["XLEN", "shop:orders"]).await, LARGE_MESSAGE_COUNT);
}

#[tokio::test]
async fn failure_in_a_later_batch_names_the_first_unpublished_line() {
    let fixture = Fixture::start().await;
    // The first batch of 8 MiB fits, and the input of 30 MB does not.
    fixture.redis::<()>(&["CONFIG", "SET", "maxmemory", "24mb"]).await;
    let line = format!("{:?}\n", "x".repeat(100_000));
    let output = publish(&fixture, "", line.repeat(300)).await;
    let stored_count: usize = fixture.redis(&["XLEN", "shop:orders"]).await;
    assert!(stored_count * line.len() > 8 << 20, "{stored_count}");
    output.assert_error(&format!("The rest start on line {}.", stored_count + 1));
}

/// Publishes `text` from standard input, and returns the command's peak resident memory in KiB.
#[cfg(target_os = "linux")]
async fn measure_peak_memory_kib(fixture: &Fixture, text: &str) -> u64 {
    let file = write_file(text);
    let mut command = tokio::process::Command::from(fixture.command("publish orders order --json"));
    command.stdin(file.reopen().unwrap()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    let status_path = format!("/proc/{}/status", child.id().unwrap());
    let mut stdout = child.stdout.take().unwrap();

    // The command blocks on the pipe, so it is still alive when most of its output has been read.
    let mut peak_kib = 0;
    let mut buffer = vec![0; 1 << 16];
    while stdout.read(&mut buffer).await.unwrap() > 0 {
        let status = std::fs::read_to_string(&status_path).unwrap_or_default();
        if let Some(value) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
            peak_kib = value.trim_end_matches("kB").trim().parse().unwrap();
        }
    }
    assert!(child.wait().await.unwrap().success() && peak_kib > 0);
    peak_kib
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_does_not_grow_with_the_input() {
    let fixture = Fixture::start().await;
    let baseline_kib =
        measure_peak_memory_kib(&fixture, &build_json_lines(LARGE_MESSAGE_COUNT)).await;
    let lines = build_json_lines(200_000);
    let array = format!("[{}]", lines.trim_end().replace('\n', ","));
    for text in [lines, array] {
        let peak_kib = measure_peak_memory_kib(&fixture, &text).await;
        assert!(peak_kib < baseline_kib + (12 << 10), "{peak_kib} KiB, after {baseline_kib} KiB");
    }
    let stored_count: usize = fixture.redis(&["XLEN", "shop:orders"]).await;
    assert_eq!(stored_count, LARGE_MESSAGE_COUNT + 400_000);
}
