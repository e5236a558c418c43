//! Corrupt data is reported, and does not hide other messages.

use crate::fixture::Fixture;

#[tokio::test]
async fn corrupt_timers_are_listed_with_the_valid_ones() {
    let fixture = Fixture::start_with_group().await;
    fixture.run("publish orders order 1 --id valid --delay 1h").await.ok();
    for (score, id) in [("-5", "negative"), ("1.5", "fraction"), ("inf", "infinite")] {
        let _: () = fixture
            .run_redis(("ZADD", "{shop:orders}:timers", score, format!("order\n{id}")))
            .await;
    }
    let _: () =
        fixture.run_redis(("HSET", "{shop:orders}:timer-entries", "order\nfraction", "?")).await;

    let list_timers = async || fixture.run("timers orders --json").await;
    let ids = list_timers().await.get_field_values("/id");
    assert_eq!(ids, ["negative", "fraction", "valid", "infinite"]);
    let states = list_timers().await.get_field_values("/state");
    assert_eq!(states, ["unreadable", "unreadable", "delayed", "unreadable"]);
    assert!(fixture.run("find orders fraction").await.ok().contains("unreadable: The timer's"));
}

#[tokio::test]
async fn corrupt_attempt_records_do_not_fail_the_pending_list() {
    let fixture = Fixture::start_with_group().await;
    let largest_id = format!("{0}-{0}", u64::MAX);
    let records: [(&str, &[u8]); 4] = [
        ("1-0", b"\xc1"),
        ("2-0", b"\x07"),
        ("3-0", b"\x82\xa8attempts\xff\xa3due\xa1x"),
        (&largest_id, b"\x81\xa8attempts\x03"),
    ];
    for (id, record) in records {
        let _: () =
            fixture.run_redis(("XADD", "shop:orders", id, "type", "order", "json", 1)).await;
        let _: () = fixture
            .run_redis(("HSET", "{shop:orders}:tries:billing", format!("main {id}"), record))
            .await;
    }
    let _: () = fixture
        .run_redis(("XREADGROUP", "GROUP", "billing", "c", "STREAMS", "shop:orders", ">"))
        .await;
    let attempts = fixture.run("pending orders --json").await.get_field_values("/message/attempts");
    assert_eq!(attempts, ["0", "0", "0", "3"]);
}

#[tokio::test]
async fn wrong_key_type_in_one_group_does_not_hide_other_groups() {
    let fixture = Fixture::start_with_group().await;
    fixture.run("group create orders shipping").await.ok();
    fixture.run("publish orders order 1 --id a").await.ok();
    fixture.run("publish orders order 2 --id b --delay 1h").await.ok();
    let _: () = fixture
        .run_redis(("XREADGROUP", "GROUP", "shipping", "c", "STREAMS", "shop:orders", ">"))
        .await;
    for key in ["{shop:orders}:retry:billing", "{shop:orders}:timers:billing"] {
        let _: () = fixture.run_redis(("SET", key, "text")).await;
    }

    let get_states = async |line| fixture.run(line).await.get_field_values("/state");
    assert_eq!(get_states("pending orders --json").await, ["unreadable", "pending"]);
    assert_eq!(get_states("timers orders --json").await, ["unreadable", "delayed"]);
    let states = get_states("find orders a --json").await;
    assert_eq!(states, ["unread", "unreadable", "unreadable", "pending"]);
    assert!(fixture.run("pending orders").await.ok().contains("{shop:orders}:retry:billing"));
    // A replay cannot tell what is unfinished, so it must not run.
    fixture.run("replay orders -g billing --since 1h").await.assert_error(":billing");
}
