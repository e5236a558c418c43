//! What holds messages back, in `status`, `check`, `doctor` and `timers --schedules`.

use ackwell_testing::eventually;

use crate::app::BillingHandler;
use crate::fixture::Fixture;

#[tokio::test]
async fn deferred_messages_have_a_column_and_a_limit() {
    let fixture = Fixture::start().await;
    let worker = BillingHandler::default().start(&fixture, |settings| settings);
    fixture.wait_for_group("billing", |status| !status.consumers.is_empty()).await;
    for _ in 0..3 {
        fixture.run("publish sales refund 1 --key a").await.ok();
    }
    fixture.wait_for_group("billing", |status| status.deferred == 3).await;

    let table = fixture.run("status sales").await.ok();
    let mut rows = table.lines().map(str::split_whitespace);
    let cells: Vec<_> = rows.next().unwrap().zip(rows.next().unwrap()).collect();
    for expected in [("BACKLOG", "0"), ("RETRYING", "0"), ("DEFERRED", "3")] {
        assert!(cells.contains(&expected), "{table}");
    }
    assert_eq!(fixture.get_group_status("sales", "billing").await["deferred"], 3);

    let line = fixture.run("check sales --max-backlog 0 --max-deferred 3").await.ok();
    assert_eq!(line, "OK sales: within its limits; 3 deferred\n");
    let line = fixture.run("check sales --max-deferred 2").await.assert_exit_code(1);
    assert_eq!(line, "FAILED sales: billing has 3 messages deferred, over 2\n");

    worker.stop().await;
    assert!(fixture.run("doctor").await.ok().contains("Messages that wait for it: 3"));
}

#[tokio::test]
async fn poison_candidates_and_undeliverable_follow_ups_have_notes_and_remedies() {
    let fixture = Fixture::start_with_group().await;
    let candidates = "{shop:orders}:candidates:billing";
    let _: () = fixture.run_redis(("ZADD", candidates, 1u64 << 50, "waiting", 1, "expired")).await;
    let fields = ["aw:follow_up", "record", "aw:reason", "undeliverable"];
    let id: String = fixture.run_redis(("XADD", "{shop:orders}:dead:billing", "*", &fields)).await;
    let _: () = fixture.run_redis(("ZADD", "{shop:orders}:undeliverable:billing", 0, id)).await;

    let table = fixture.run("status").await.ok();
    assert!(table.contains("1 poison candidate, 1 undeliverable follow-up"), "{table}");
    let status = fixture.get_group_status("orders", "billing").await;
    assert!(status["poison_candidates"] == 1 && status["undeliverable"] == 1, "{status}");

    let report = fixture.run("doctor").await.ok();
    for (reason, expected_count) in [("crashed", 0), ("undeliverable", 1)] {
        let command = format!("dead list orders --group billing --reason {reason}");
        assert!(report.contains(&command), "{report}");
        assert_eq!(fixture.run(&format!("{command} --json")).await.json().len(), expected_count);
    }
}

#[tokio::test]
async fn quarantined_schedule_is_reported_until_it_is_removed() {
    let fixture = Fixture::start().await;
    let worker = BillingHandler::default().start(&fixture, |settings| settings);
    fixture.wait_for_group("billing", |status| !status.consumers.is_empty()).await;
    let _: () = fixture.redis(&["HSET", "{shop:sales#0}:schedules", "report", "corrupt"]).await;
    let _: () = fixture.redis(&["ZADD", "{shop:sales#0}:ticks", "1000", "report"]).await;
    eventually("status reports it", async || {
        fixture.run("status sales").await.ok().contains("1 quarantined schedule")
    })
    .await;
    worker.stop().await;

    assert!(fixture.run("timers sales --schedules").await.ok().contains("quarantined: "));
    assert!(fixture.run("timers sales --schedules --json").await.json()[0]["error"].is_string());
    let report = fixture.run("doctor").await.assert_exit_code(1);
    assert!(report.contains(r#"The schedule "report" of "sales" is quarantined"#), "{report}");

    assert!(fixture.client.stream("sales").remove_schedule("report").await.unwrap());
    assert_eq!(fixture.run("status sales --json").await.json()[0]["quarantined_schedules"], 0);
    fixture.run("doctor").await.ok();
}
