//! How the commands show and reset crash counts.

use serde_json::json;

use crate::fixture::Fixture;

const READ: [&str; 5] = ["XREADGROUP", "GROUP", "billing", "c", "STREAMS"];
const CRASH_FIELDS: [&str; 6] =
    ["aw:crash_count", "8", "aw:isolated_crashes", "3", "aw:ready_at", "1"];

#[tokio::test]
async fn find_and_pending_show_crash_counts_and_poison_candidates() {
    let fixture = Fixture::start_with_group().await;
    for (id, crash_count) in [("1-0", 1), ("2-0", 2), ("3-0", 0), ("4-0", 0), ("5-0", 0)] {
        let fields = ("type", "order", "json", 1, "aw:crash_count", crash_count);
        let _: () = fixture.run_redis(("XADD", "shop:orders", id, fields)).await;
    }
    let _: () = fixture.run_redis((&READ, "shop:orders", ">")).await;
    // An ordered group's record, and its candidate that has not yet crashed in isolation.
    let record: &[u8] = b"\x82\xa8attempts\x01\xabcrash_count\x04";
    let _: () =
        fixture.run_redis(("HSET", "{shop:orders}:tries:billing", "main 3-0", record)).await;
    let settings = ("suspect", "main 4-0", "crashes", 3);
    let _: () = fixture.run_redis(("HSET", "{shop:orders}:group:billing", settings)).await;

    let pending = fixture.run("pending orders --json").await.json();
    let counts: Vec<_> = pending
        .iter()
        .map(|line| json!([line["message"]["crash_count"], line["poison_candidate"]]))
        .collect();
    assert_eq!(json!(counts), json!([[1, false], [2, true], [4, true], [3, true], [0, false]]));
    let text = fixture.run("find orders 2-0").await.ok();
    assert!(text.contains("poison candidate (2 crashes)"), "{text}");
    let text = fixture.run("find orders 1-0").await.ok();
    assert!(text.contains("(1 crash)") && !text.contains("candidate"), "{text}");
}

#[tokio::test]
async fn dead_letter_is_no_candidate_for_its_group_or_its_readers() {
    let fixture = Fixture::start_with_group().await;
    fixture.add_dead_letters(1..2, &["aw:reason", "crashed", "aw:crash_count", "8"]).await;
    fixture.run("group create orders#dead:billing refunds").await.ok();
    for (stream, crash_count) in [("orders", 8), ("orders#dead:billing", 0)] {
        let found = fixture.run(&format!("find {stream} 1 --json")).await.json().remove(0);
        assert_eq!(found["message"]["crash_count"], crash_count);
        assert_eq!(found["poison_candidate"], false);
    }
}

#[tokio::test]
async fn replayed_messages_start_with_no_crash_count() {
    let fixture = Fixture::start_with_group().await;
    let _: () =
        fixture.run_redis(("XADD", "shop:orders", "*", "type", "order", &CRASH_FIELDS)).await;
    let _: () = fixture.run_redis((&READ[..4], "NOACK", "STREAMS", "shop:orders", ">")).await;
    fixture.add_dead_letters(1..2, &CRASH_FIELDS).await;
    fixture.run("replay orders -g billing --since 1h").await.ok();
    fixture.run("dead replay orders --id 1").await.ok();

    let entries: Vec<(String, Vec<String>)> =
        fixture.redis(&["XRANGE", "{shop:orders}:retry:billing", "-", "+"]).await;
    assert_eq!(entries.len(), 2);
    for (_, fields) in entries {
        let is_stale = |name: &String| name.contains("crash") || name == "aw:ready_at";
        assert!(!fields.iter().any(is_stale), "{fields:?}");
    }
}
