use std::collections::BTreeSet;
use std::io::Read;
use std::process::Stdio;
use std::sync::atomic::Ordering::SeqCst;

use ackwell_testing::eventually;

use crate::app::{BillingHandler, build_sales};
use crate::fixture::{CONTROL_CODES, Fixture};

const RETRY: &str = "{shop:orders}:retry:billing";

#[tokio::test(flavor = "multi_thread")]
async fn failed_deploy_is_repaired_with_summary_replay_and_payload() {
    let (fixture, handler) = (Fixture::start().await, BillingHandler::default());
    fixture.run("group create sales shipping --partitions 4").await.ok();
    let mut all = build_sales(0..40_012, "EUR");
    all.iter_mut().step_by(3400).for_each(|sale| sale.currency = "EURO".into());
    let published = fixture.client.publish_all(&all).await.unwrap();
    handler.is_failing.store(true, SeqCst);
    let _worker = handler.start(&fixture, |settings| settings);
    fixture.wait_until_drained("billing", 40_012).await;
    handler.is_failing.store(false, SeqCst);

    let status = fixture.run("status").await.ok();
    assert!(status.lines().any(|line| line.contains("billing") && line.contains("40,012")));

    let summary = fixture.run("dead summary sales --group billing").await.ok();
    let lines: Vec<_> = summary.lines().collect();
    assert_eq!(lines.len(), 3, "{summary}");
    assert!(lines[1].starts_with("40,000") && lines[1].ends_with("charge # timed out after # ms"));
    assert!(lines[2].trim().starts_with("12 ") && lines[2].ends_with("unknown currency EURO"));

    let replay = "dead replay sales --group billing --error 'charge # timed out' --rate 20000/s";
    assert_eq!(fixture.run(replay).await.ok(), "Replayed 40,000 dead letters to billing.\n");

    let remaining = fixture.run("dead list sales --group billing").await.ok();
    assert_eq!(remaining.lines().count(), 13);
    let line =
        remaining.lines().find(|line| line.contains(r#"{"n":3400,"currency":"EURO"}"#)).unwrap();
    let id = line.split_whitespace().nth(1).unwrap();

    let payload = r#"'{"n":3400,"currency":"EUR"}'"#;
    fixture
        .run(&format!("dead replay sales --group billing --id {id} --payload {payload}"))
        .await
        .ok();

    fixture.wait_until_drained("billing", 11).await;
    let expected = (0..).zip(published.iter().map(|one| one.id().to_owned()));
    let expected: Vec<_> = expected.filter(|(n, _)| n % 3400 != 0 || *n == 3400).collect();
    assert!(handler.get_handled() == expected, "each runs once, under its own id");
    assert_eq!(fixture.get_group_status("sales", "shipping").await["backlog"], 40_012);
}

#[tokio::test]
async fn interrupted_replay_loses_and_duplicates_nothing() {
    let fixture = Fixture::start_with_group().await;
    fixture.add_dead_letters(0..5000, &["aw:attempts", "25"]).await;
    for signal in ["-KILL", "-INT", "-KILL"] {
        let before: u64 = fixture.redis(&["XLEN", RETRY]).await;
        let mut command = fixture.command("dead replay orders --rate 100");
        let child = command.stderr(Stdio::piped()).spawn().unwrap();
        eventually("a start", async || fixture.redis::<u64>(&["XLEN", RETRY]).await > before + 10)
            .await;
        let kill = format!("kill {signal} {}", child.id());
        std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(!output.status.success(), "the rate keeps it from finishing");
        assert_eq!(signal == "-INT", String::from_utf8_lossy(&output.stderr).contains("Repeat"));
    }
    fixture.run("dead replay orders").await.ok();

    let entries: Vec<(String, Vec<String>)> = fixture.redis(&["XRANGE", RETRY, "-", "+"]).await;
    let ids: BTreeSet<_> = entries.iter().map(|(_, fields)| &fields[3]).collect();
    assert_eq!((entries.len(), ids.len()), (5000, 5000));
    assert!(entries.iter().all(|(_, fields)| !fields.contains(&"aw:attempts".into())));
    assert_eq!(fixture.get_group_status("orders", "billing").await["dead"], 0);
}

#[tokio::test]
async fn replay_excludes_letters_added_after_its_start() {
    let (fixture, handler) = (Fixture::start().await, BillingHandler::default());
    fixture.client.publish_all(&build_sales(0..200, "XXX")).await.unwrap();
    let _worker = handler.start(&fixture, |settings| settings);
    fixture.wait_until_drained("billing", 200).await;
    assert_eq!(
        fixture.run("dead replay sales --rate 200 --json").await.get_field_values("/replayed"),
        ["200"]
    );
    fixture.wait_until_drained("billing", 200).await;
}

#[tokio::test]
async fn filters_apply_to_every_subcommand() {
    let fixture = Fixture::start_with_group().await;
    let old =
        ["XADD", "{shop:orders}:dead:billing", "1000000000000-0", "aw:id", "old", "type", "refund"];
    let _: () = fixture.redis(&old).await;
    fixture.add_dead_letters(0..3, &["aw:reason", "failed", "aw:error", "Timeout 30"]).await;
    fixture.add_dead_letters(3..5, &["aw:reason", "expired", "aw:error", "too late"]).await;
    for (filter, ids) in [
        ("--error timeOUT", &["0", "1", "2"][..]),
        ("--reason Expired,crashed", &["3", "4"]),
        ("--type refund", &["old"]),
        ("--since 1h --error late", &["3", "4"]),
        ("--until '2001-09-09 03:47+02:00'", &["old"]),
        ("--id 1 --id 1000000000000-0", &["old", "1"]),
        ("--id 1 --reason expired", &[]),
    ] {
        let run = async |command: &str| {
            fixture.run(&format!("dead {command} orders {filter} --json")).await
        };
        for command in ["list", "show", "export"] {
            assert_eq!(run(command).await.get_field_values("/id"), ids, "{command} {filter}");
        }
        let counts = run("summary").await.get_field_values("/count");
        assert_eq!(counts.iter().map(|n| n.parse::<usize>().unwrap()).sum::<usize>(), ids.len());
        assert_eq!(
            run("replay --dry-run").await.get_field_values("/replayed"),
            [ids.len().to_string()]
        );
        assert_eq!(
            run("purge --dry-run").await.get_field_values("/purged"),
            [ids.len().to_string()]
        );
    }
    assert_eq!(fixture.get_group_status("orders", "billing").await["dead"], 6);
    fixture.run("dead list orders --since 1h --until 2h").await.assert_error("later than --until");
    fixture.run("dead list orders --since 2030-01-02").await.assert_error("zone");
    fixture.run("dead list orders -g biling").await.assert_error("Its groups: \"billing\"");
}

#[tokio::test]
async fn purge_and_repair_reject_ambiguous_selections() {
    let fixture = Fixture::start_with_group().await;
    fixture.add_dead_letters(0..3, &["aw:error", "a"]).await;
    fixture.add_dead_letters(3..5, &["aw:error", "b"]).await;
    fixture.run("dead purge orders").await.assert_error("5 dead letters of billing");
    fixture.run("dead purge orders --yes --error ''").await.assert_error("--error");
    fixture.run("dead replay orders --payload 7").await.assert_error("--id");
    fixture.run("dead replay orders --id 1 --payload {").await.assert_error("not JSON");
    assert!(fixture.run("dead replay orders --error typo").await.stderr.contains("none matches"));
    fixture
        .run("dead replay orders --id 9 --payload 7")
        .await
        .assert_error("No dead letter matches");
    fixture.run("group create orders shipping").await.ok();
    fixture.run("dead purge orders --yes").await.assert_error("--group");

    fixture.run("dead purge orders -g billing --error a --yes").await.ok();
    assert_eq!(
        fixture.run("dead export orders -g billing").await.get_field_values("/id"),
        ["3", "4"]
    );
}

#[tokio::test]
async fn control_codes_are_escaped_and_preserved_by_export() {
    let (fixture, json) =
        (Fixture::start_with_group().await, serde_json::to_string(CONTROL_CODES).unwrap());
    let header = format!("aw:h:{CONTROL_CODES}");
    let mut fields = vec!["json", &json];
    for name in ["type", "aw:id", "aw:error", "aw:consumer", "aw:key", &header] {
        fields.extend([name, CONTROL_CODES]);
    }
    fixture.add_dead_letters(0..1, &fields).await;
    fixture.add_dead_letters(1..2, &["json", CONTROL_CODES]).await;
    let _: () = fixture.redis(&[&["XADD", "shop:orders", "*"][..], &fields].concat()).await;
    let _: () = fixture
        .redis(&["XREADGROUP", "GROUP", "billing", CONTROL_CODES, "STREAMS", "shop:orders", ">"])
        .await;

    let find = format!("find orders '{CONTROL_CODES}'");
    for line in [
        "dead summary orders",
        "dead list orders",
        "dead show orders",
        "tail orders",
        "pending orders",
        &find,
    ] {
        assert!(fixture.run(line).await.ok().contains(r"\u001b[2J"), "{line}");
        fixture.run(&format!("{line} --json")).await.json();
    }
    let letters = fixture.run("dead export orders").await.json();
    assert!(
        ["id", "type", "error", "payload"].iter().all(|name| letters[0][name] == CONTROL_CODES)
    );
    assert_eq!(letters[1]["unreadable"]["base64"], "G1syShtdMDt0aXRsZQfCmzMxbeKArg0=");
    assert!(fixture.run("dead replay orders --id 1 --payload 7").await.stderr.contains(r"\x1b[2J"));
}

#[tokio::test]
async fn broken_pipe_exits_with_success() {
    let fixture = Fixture::start_with_group().await;
    fixture.add_dead_letters(0..5000, &[]).await;
    for line in ["dead export orders", "dead list orders -n 0", "dead show orders -n 0"] {
        let mut child =
            fixture.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{line}");
    }
    let cut = fixture.run("dead list orders").await;
    assert!(cut.stdout.lines().count() == 51 && cut.stderr.contains("--limit 0"));
    assert_eq!(fixture.run("dead list orders --json").await.json().len(), 5000);
}
