use ackwell_testing::eventually;

use crate::fixture::{Fixture, command, run};

/// Returns a fixture with two old messages, and a group that has read neither.
async fn start_with_backlog() -> Fixture {
    let fixture = Fixture::start().await;
    for id in ["1000", "2000"] {
        let _: () = fixture.redis(&["XADD", "shop:orders", id, "type", "order"]).await;
    }
    assert!(
        fixture.run("check orders").await.assert_exit_code(1).contains("2 messages and no group")
    );
    fixture.run("group create orders billing").await.ok();
    fixture
}

async fn read_one_entry(fixture: &Fixture) {
    fixture
        .redis(&[
            "XREADGROUP",
            "GROUP",
            "billing",
            "c",
            "COUNT",
            "1",
            "STREAMS",
            "shop:orders",
            ">",
        ])
        .await
}

#[tokio::test]
async fn check_exits_with_1_when_a_limit_is_exceeded() {
    let fixture = start_with_backlog().await;
    assert!(fixture.run("check orders").await.assert_exit_code(1).contains("no live consumer"));
    read_one_entry(&fixture).await;
    fixture.add_dead_letters(0..3, &[]).await;
    assert!(fixture.run("check orders --max-backlog 2 --max-dead 3").await.ok().starts_with("OK"));
    for (limit, expected_text) in
        [("backlog 1", "backlog of 2"), ("dead 2", "3 dead letters"), ("age 1h", "old, over 1h")]
    {
        let line = fixture.run(&format!("check orders --max-{limit}")).await.assert_exit_code(1);
        assert!(
            line.starts_with("FAILED orders: billing") && line.contains(expected_text),
            "{line}"
        );
    }
    fixture.run("check order").await.assert_error("no stream");
    fixture.run("check orders -g nobody").await.assert_error("no group");

    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(
        fixture.command("check orders --max-dead 0").stdout(closed).status().unwrap().code(),
        Some(1)
    );
}

#[tokio::test]
async fn breach_fails_after_its_duration_and_recovery_resets_it() {
    let fixture = start_with_backlog().await;
    read_one_entry(&fixture).await;
    fixture.add_dead_letters(0..1, &[]).await;
    let check = "check orders --max-dead 0 --for 500ms";
    assert!(fixture.run(check).await.ok().contains("so far"));
    eventually("a failure", async || fixture.run(check).await.code == Some(1)).await;
    fixture.run("check orders --max-dead 0 --for 1h").await.ok();

    fixture.run("dead purge orders --yes").await.ok();
    fixture.run(check).await.ok();
    fixture.add_dead_letters(0..1, &[]).await;
    fixture.run(check).await.ok();
}

#[tokio::test]
async fn doctor_reports_each_finding_with_its_remedy() {
    let fixture = Fixture::start().await;
    let healthy_report = fixture.run("doctor").await.ok();
    assert!(
        healthy_report.contains("Set appendonly to yes") && healthy_report.contains("no password"),
        "{healthy_report}"
    );

    fixture.run("publish lonely note 1").await.ok();
    fixture.run("group create orders 'old one'").await.ok();
    let _: () = fixture.redis(&["XADD", "shop:orders", "1000", "type", "order"]).await;
    let _: () = fixture.redis(&["XADD", "{shop:gone}:dead:billing", "*", "type", "order"]).await;
    let _: () = fixture
        .redis(&["CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru"])
        .await;
    let failure_report = fixture.run("doctor").await.assert_exit_code(1);
    for expected_text in [
        "to noeviction",
        "No group reads \"lonely\"",
        "group delete orders 'old one'",
        "group delete gone billing",
    ] {
        assert!(
            failure_report.contains(expected_text),
            "{expected_text} is not in {failure_report}"
        );
    }
    fixture.run("publish orders order 1").await.assert_error("may evict");
    fixture.run("group delete gone billing --force --yes").await.ok();
    assert!(!fixture.run("doctor").await.stdout.contains("gone"));
}

#[tokio::test]
async fn doctor_names_a_missing_permission_and_nothing_prints_the_password() {
    let fixture = Fixture::start().await;
    let rules = ["on", ">s3cret", "~*shop:*", "+@all", "-xautoclaim", "-@admin", "-keys"];
    let _: () = fixture.redis(&[&["ACL", "SETUSER", "app"][..], &rules].concat()).await;
    let url = fixture.url.replace("//", "//app:s3cret@");
    let report = run(command(&url, "doctor"), b"").await.assert_exit_code(1);
    assert!(report.contains("add +xautoclaim to") && !report.contains("s3cret"), "{report}");

    let wrong = url.replace("s3cret", "s3cret2");
    for (line, code) in [("status", 2), ("status --help", 0), ("status --wrong", 2)] {
        let output = run(command(&wrong, line), b"").await;
        assert!(
            output.code == Some(code) && !format!("{output:?}").contains("s3cret"),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn full_server_can_be_inspected_and_purged() {
    let fixture = start_with_backlog().await;
    fixture.add_dead_letters(0..10, &[]).await;
    let _: () = fixture.redis(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert!(fixture.run("doctor").await.assert_exit_code(1).contains("raise maxmemory"));
    for line in [
        "status",
        "pending orders",
        "timers orders",
        "tail orders",
        "find orders 1",
        "check orders --for 1h",
        "dead export orders",
        "dead replay orders --id 1",
        "dead purge orders --yes",
        "stream set orders --retention 1s --yes",
        "group delete orders billing --yes",
    ] {
        fixture.run(line).await.ok();
    }
    fixture.run("publish orders order 1").await.assert_error("maxmemory");
}

#[tokio::test]
async fn check_shows_and_limits_retries() {
    let fixture = Fixture::start().await;
    fixture.run("group create orders billing").await.ok();
    let timers = "{shop:orders}:timers:billing";
    let _: () = fixture.redis(&["ZADD", timers, "9e12", "first", "9e12", "second"]).await;
    let line = fixture.run("check orders --max-backlog 0 --max-retrying 2").await.ok();
    assert_eq!(line, "OK orders: within its limits; 2 retrying\n");
    assert_eq!(fixture.run("check orders --json").await.json()[0]["retrying"], 2);
    let line = fixture.run("check orders --max-retrying 1").await.assert_exit_code(1);
    assert_eq!(line, "FAILED orders: billing has 2 messages retrying, over 1\n");
}

#[tokio::test]
async fn breach_start_in_the_future_is_reset() {
    let fixture = start_with_backlog().await;
    let group_hash = "{shop:orders}:group:billing";
    for start in ["9000000000000", "malformed"] {
        let _: () = fixture.redis(&["HSET", group_hash, "check:no-consumer", start]).await;
        let has_failed = async || fixture.run("check orders --for 1ms").await.code == Some(1);
        eventually("the check fails", has_failed).await;
    }
}

#[tokio::test]
async fn enabling_trimming_requires_consent() {
    let fixture = start_with_backlog().await;
    fixture.run("stream set orders --retention 1d").await.assert_error("--yes");
    fixture.run("stream set orders --retention 1d --yes").await.ok();
    assert_eq!(fixture.run("status orders --json").await.json()[0]["is_published"], true);
}
