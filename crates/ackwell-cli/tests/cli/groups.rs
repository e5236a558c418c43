use std::time::Duration;

use ackwell_testing::{Process, eventually};

use crate::app::BillingHandler;
use crate::fixture::Fixture;

#[tokio::test]
async fn paused_group_starts_nothing_until_resumed() {
    let (fixture, handler) = (Fixture::start().await, BillingHandler::default());
    fixture.run("group create sales billing --partitions 4").await.ok();
    fixture.run("group pause sales billing").await.ok();
    fixture.run("group pause sales biling").await.assert_error("no group");
    fixture.publish_sale(1, "EUR").await;
    let _worker = handler.start(&fixture, |settings| settings);
    fixture.wait_for_group("billing", |status| !status.consumers.is_empty()).await;
    assert!(
        fixture.run("status").await.ok().contains("paused")
            && handler.get_handled_numbers().is_empty()
    );
    assert!(
        fixture.run("group create sales billing --start new").await.ok().contains("there already")
    );
    fixture.run("group resume sales billing").await.ok();
    fixture.wait_until_drained("billing", 0).await;
    assert_eq!(handler.get_handled_numbers(), [1]);
}

#[tokio::test]
async fn group_delete_refuses_a_group_in_use_and_removes_every_key() {
    let (fixture, handler) = (Fixture::start().await, BillingHandler::default());
    fixture.run("group create sales shipping --partitions 4").await.ok();
    for (n, currency) in (0..).zip(["EUR", "LATER", &"X".repeat(20_000)]) {
        fixture.publish_sale(n, currency).await;
    }
    let worker =
        handler.start(&fixture, |settings| settings.max_attempts(2).once(Duration::from_secs(60)));
    fixture.wait_for_group("billing", |status| status.backlog == 0 && status.retrying == 1).await;
    fixture.run("group create sales#dead:billing refunds").await.ok();
    fixture.run("group delete sales billing --yes").await.assert_error("live consumers");
    worker.stop().await;
    fixture.run("group delete sales billing --yes").await.assert_error("dead letters");
    fixture.run("group delete sales billing --force").await.assert_error("--yes");
    let dry = fixture.run("group delete sales billing --force --dry-run").await.ok();
    assert!(dry.contains("1 unfinished message and 1 dead letter"), "{dry}");

    fixture.run("group delete sales billing --force --yes").await.ok();
    assert_eq!(fixture.redis::<Vec<String>>(&["KEYS", "*billing*"]).await, [""; 0]);
    assert_eq!(fixture.run("status --json").await.get_field_values("/groups/0/name"), ["shipping"]);
    assert_eq!(fixture.get_group_status("sales", "shipping").await["backlog"], 3);
    fixture.run("group delete sales billing --yes").await.assert_error("no group");
}

#[tokio::test]
async fn settings_change_one_by_one() {
    let fixture = Fixture::start().await;
    fixture.run("stream set orders --retention 2h").await.assert_error("no stream");
    fixture.run("group create orders billing --partitions 2").await.ok();
    fixture.run("group create orders other --partitions 1").await.assert_error("2 partitions");
    fixture
        .run("stream set orders --retention 2h --retention-bytes 1GiB --max-backlog 10,000")
        .await
        .ok();
    fixture.run("stream set orders --retention 1m").await.assert_error("--yes");
    fixture.run("stream set orders --id-window 1s --dry-run").await.ok();
    let set = fixture.run("stream set orders --max-backlog none --json").await.json();
    let expected = serde_json::json!({
        "retention_ms": 7_200_000, "retention_bytes": 1 << 30, "id_window_ms": 3_600_000,
        "max_backlog": null, "partitions": 2,
    });
    assert_eq!(set, [expected]);
}

#[tokio::test]
async fn reclaim_moves_timers_with_no_worker_and_stops_on_a_signal() {
    let fixture = Fixture::start().await;
    let mut reclaim = Process::spawn(fixture.command("reclaim")).unwrap();
    fixture.run("group create sales billing --partitions 4").await.ok();
    fixture.run("publish sales sale 1 --delay 100ms").await.ok();
    fixture.wait_for_group("billing", |status| status.unread == 1).await;
    reclaim.terminate().unwrap();
    eventually("its end", async || reclaim.exit_status().unwrap().is_some()).await;
    assert!(reclaim.exit_status().unwrap().unwrap().success());
}
