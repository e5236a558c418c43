use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use ackwell::inspect::Inspector;
use ackwell_testing::{Process, eventually};

use crate::app::{BillingHandler, build_sales};
use crate::fixture::Fixture;

#[tokio::test]
async fn backlog_covers_every_lane_and_partition() {
    let fixture = Fixture::start().await;
    fixture.run("group create orders slow --partitions 3").await.ok();
    for options in ["--priority high", "--priority LOW", "", "", "--delay 1h"] {
        fixture.run(&format!("publish orders order 1 {options}")).await.ok();
    }
    fixture.run("group create orders late --start new").await.ok();
    let status = fixture.run("status --json").await.json();
    assert_eq!(
        (status.len(), &status[0]["partitions"], &status[0]["delayed"]),
        (1, &3.into(), &1.into())
    );
    let (slow, late) = (
        fixture.get_group_status("orders", "slow").await,
        fixture.get_group_status("orders", "late").await,
    );
    assert!(slow["backlog"] == 4 && slow["holds_back_trimming"] == true, "{slow}");
    assert!(late["backlog"] == 0 && late["holds_back_trimming"] == false, "{late}");
    assert!(fixture.run("status").await.ok().contains("no consumer, holds back trimming"));
}

#[tokio::test]
async fn backlog_is_right_where_redis_miscounts() {
    let fixture = Fixture::start().await;
    fixture.run("group create orders billing").await.ok();
    for id in 1..=5 {
        let _: () = fixture.redis(&["XADD", "shop:orders", &id.to_string(), "type", "order"]).await;
    }
    let read = [
        "XREADGROUP",
        "GROUP",
        "billing",
        "c",
        "COUNT",
        "1",
        "NOACK",
        "STREAMS",
        "shop:orders",
        ">",
    ];
    let _: () = fixture.redis(&read).await;
    let _: () = fixture.redis(&["XDEL", "shop:orders", "3"]).await;
    assert_eq!(fixture.get_group_status("orders", "billing").await["backlog"], 3);
    let _: () = fixture.redis(&["XTRIM", "shop:orders", "MAXLEN", "1"]).await;
    assert_eq!(fixture.get_group_status("orders", "billing").await["backlog"], 1);
    let _: () = fixture.redis(&read).await;
    assert_eq!(fixture.get_group_status("orders", "billing").await["backlog"], 0);
}

#[tokio::test]
async fn find_reports_each_state() {
    for is_ordered in [false, true] {
        let (fixture, handler) = (Fixture::start().await, BillingHandler::default());
        fixture.run("group create sales shipping --partitions 4").await.ok();
        let mut ids = Vec::new();
        for (n, currency) in (0..).zip(["EUR", "HOLD", "LATER", "XXX"]) {
            ids.push(fixture.publish_sale(n, currency).await);
        }
        let _worker =
            handler.start(&fixture, |settings| settings.max_attempts(2).ordered(is_ordered));
        fixture.wait_for_group("billing", |status| status.dead == 1).await;
        for (id, state) in ids.iter().zip(["done", "pending", "retrying", "dead"]) {
            let find = format!("find sales {id} --json");
            eventually(state, async || {
                fixture.run(&find).await.get_field_values("/state") == [state, "unread"]
            })
            .await;
        }
        let entry_id = ids[3].rsplit('/').next().unwrap();
        assert!(
            fixture
                .run(&format!("find sales {entry_id}"))
                .await
                .ok()
                .contains("unknown currency XXX")
        );
        assert_eq!(fixture.run("find sales 1-1").await.assert_exit_code(1), "");

        let pending =
            fixture.run("pending sales --json").await.get_field_values("/message/payload/currency");
        assert_eq!(pending.len(), 1 + usize::from(is_ordered));
        let command = if is_ordered { "pending" } else { "timers" };
        let waiting = fixture.run(&format!("{command} sales -g billing --json")).await;
        let waiting =
            waiting.json().into_iter().find(|sighting| sighting["state"] == "retrying").unwrap();
        assert!(waiting["id"] == ids[2] && waiting["message"]["attempts"] == 1, "{waiting}");
    }
}

#[tokio::test]
async fn find_accepts_a_custom_id_and_a_trimmed_message() {
    let fixture = Fixture::start().await;
    fixture.run("publish orders order 1 --id early --priority low").await.ok();
    fixture.run("publish orders order 2 --id later --delay 1h").await.ok();
    assert_eq!(
        fixture.run("find orders early --json").await.get_field_values("/state"),
        ["unread"]
    );
    assert_eq!(
        fixture.run("find orders later --json").await.get_field_values("/state"),
        ["delayed"]
    );

    fixture.run("group create orders billing").await.ok();
    fixture.run("group create orders shipping").await.ok();
    fixture.add_dead_letters(7..8, &[]).await;
    assert_eq!(
        fixture.run("find orders 7 --json").await.get_field_values("/state"),
        ["dead", "done"]
    );
    fixture.run("dead replay orders -g billing").await.ok();
    assert_eq!(
        fixture.run("find orders 7 --json").await.get_field_values("/state"),
        ["unread", "done"]
    );
}

#[tokio::test]
async fn long_listings_are_complete_and_sorted() {
    let fixture = Fixture::start().await;
    fixture.run("group create sales billing --partitions 4").await.ok();
    fixture.client.publish_all(&build_sales(0..1500, "EUR")).await.unwrap();
    for partition in 0..4 {
        let key = format!("shop:sales#{partition}");
        let _: () =
            fixture.redis(&["XREADGROUP", "GROUP", "billing", "c", "STREAMS", &key, ">"]).await;
    }
    let _: () = fixture.redis(&["XTRIM", "shop:sales#0", "MAXLEN", "0"]).await;
    let mut pending = fixture.run("pending sales --json").await.get_field_values("/id");
    pending.sort();
    pending.dedup();
    assert_eq!(pending.len(), 1500);

    for (hours, numbers) in [(2, 0..1200), (1, 1200..1500)] {
        let due = SystemTime::now() + Duration::from_secs(hours * 3600);
        fixture.client.publish_all(&build_sales(numbers, "EUR")).at(due).await.unwrap();
    }
    let due = fixture.run("timers sales --json").await.get_field_values("/due_at");
    assert!(due.len() == 1500 && due.is_sorted());
    assert_eq!(fixture.run("timers sales -n 3").await.ok().lines().count(), 4);
}

#[tokio::test]
async fn timer_listing_continues_after_its_cursor_is_removed() {
    let fixture = Fixture::start().await;
    let inspector = Inspector::new(&fixture.client);
    let messages =
        (0..500).map(|n| inspector.message("order", "1").unwrap().id(format!("{n:03}")).unwrap());
    inspector
        .publish("orders", messages)
        .at(SystemTime::now() + Duration::from_secs(3600))
        .await
        .unwrap();

    let (mut timers, mut ids) = (inspector.timers("orders", None).await.unwrap(), Vec::new());
    while let Some(sighting) = timers.next().await.unwrap() {
        // As a cancel would, for two in three.
        if ids.len() % 3 > 0 {
            let _: () = fixture
                .redis(&["ZREM", "{shop:orders}:timers", &format!("order\n{}", sighting.id)])
                .await;
        }
        ids.push(sighting.id);
    }
    assert_eq!(ids, (0..500).map(|n| format!("{n:03}")).collect::<Vec<_>>());
}

#[tokio::test]
async fn tail_prints_the_newest_and_follows() {
    let fixture = Fixture::start().await;
    for (n, priority) in ["low", "normal", "high", "low"].iter().enumerate() {
        fixture
            .run(&format!("publish orders order {n} --priority {priority} --partitions 2"))
            .await
            .ok();
    }
    assert_eq!(
        fixture.run("tail orders -n 3 --json").await.get_field_values("/payload"),
        ["1", "2", "3"]
    );

    let (reader, writer) = std::io::pipe().unwrap();
    let mut command = fixture.command("tail orders -n 1 --follow");
    command.stdout(Stdio::from(writer));
    let (_tail, mut lines) = (Process::spawn(command).unwrap(), BufReader::new(reader).lines());
    for n in 3..6 {
        assert!(lines.next().unwrap().unwrap().ends_with(&format!("order  {n}")));
        fixture.run(&format!("publish orders order {}", n + 1)).await.ok();
    }
}

#[tokio::test]
async fn schedules_are_listed() {
    let fixture = Fixture::start().await;
    let hourly = ackwell::Schedule::every(Duration::from_secs(3600)).unwrap();
    fixture.client.schedule("hourly", hourly, &build_sales(0..1, "EUR")[0]).await.unwrap();
    assert_eq!(
        fixture.run("timers sales --schedules --json").await.get_field_values("/name"),
        ["hourly"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn find_names_the_cause_for_an_unhandled_type() {
    let (fixture, handler) = (Fixture::start().await, BillingHandler::default());
    fixture.client.publish_all(&build_sales(0..1, "EUR")).await.unwrap();
    let _worker = handler.start(&fixture, |settings| settings);
    fixture.run("publish sales refund 1 --id r1").await.ok();
    let names_cause =
        async || fixture.run("find sales r1").await.ok().contains("no handler for its type");
    eventually("find names the cause", names_cause).await;
    fixture.run("group pause sales biling").await.assert_error("Its groups: \"billing\"");
}
