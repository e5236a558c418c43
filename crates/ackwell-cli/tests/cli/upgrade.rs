//! `stream upgrade`, on keys written as release 0.1 writes them. `tests/compatibility` runs the
//! release itself.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use ackwell::ErrorKind;

use crate::app::BillingHandler;
use crate::fixture::Fixture;

const META_KEYS: [&str; 5] = [
    "{shop:sales}:meta",
    "{shop:sales#0}:state",
    "{shop:sales#1}:state",
    "{shop:sales#2}:state",
    "{shop:sales#3}:state",
];

async fn get_versions(fixture: &Fixture) -> Vec<u32> {
    let mut versions = Vec::new();
    for key in META_KEYS {
        versions.push(fixture.redis::<Option<u32>>(&["HGET", key, "version"]).await.unwrap_or(1));
    }
    versions
}

async fn require_format_2(fixture: &Fixture) -> ackwell::Result<()> {
    let keys = fixture.client.keys("sales")?.partition(1, 4);
    fixture.client.store().require_format_2(&keys).await
}

async fn assert_first_use_is_refused(fixture: &Fixture, cause: &str) {
    let error = require_format_2(fixture).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incompatible);
    for expected in ["\"shop:sales\" in format version 1", cause, "ackwell stream upgrade"] {
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert_eq!(get_versions(fixture).await, [1; 5]);
}

#[tokio::test]
async fn new_stream_moves_to_version_2_at_first_use_and_stays_there() {
    let fixture = Fixture::start().await;
    let worker = BillingHandler::default().start(&fixture, |settings| settings);
    fixture.publish_sale(1, "EUR").await;
    fixture.wait_until_drained("billing", 0).await;
    assert_eq!(get_versions(&fixture).await, [1; 5]);

    require_format_2(&fixture).await.unwrap();
    worker.stop().await;
    fixture.run("group create sales audit").await.ok();
    fixture.run("stream set sales --retention 2h").await.ok();
    for n in 0..16 {
        fixture.publish_sale(n, "EUR").await;
    }
    assert_eq!(get_versions(&fixture).await, [2; 5]);
    assert_eq!(fixture.run("status sales --json").await.get_field_values("/format_version"), ["2"]);
}

#[tokio::test]
async fn stream_created_by_release_0_1_needs_an_upgrade_in_every_partition() {
    let fixture = Fixture::start().await;
    let _: () = fixture.redis(&["HSET", META_KEYS[0], "version", "1", "partitions", "4"]).await;
    fixture.run("group create sales billing").await.ok();
    assert_first_use_is_refused(&fixture, "0.1 created it").await;
    for key in META_KEYS {
        assert!(!fixture.redis::<bool>(&["HEXISTS", key, "auto_upgrade"]).await, "{key}");
    }

    fixture.run("stream upgrade sales").await.assert_error("Add --yes");
    assert!(fixture.run("stream upgrade sales --dry-run").await.ok().contains("would be upgraded"));
    assert_eq!(get_versions(&fixture).await, [1; 5]);
    let upgrade =
        async || fixture.run("stream upgrade sales -y --json").await.get_field_values("/changed");
    assert_eq!(upgrade().await, ["true"]);
    assert_eq!(get_versions(&fixture).await, [2; 5]);
    assert_eq!(upgrade().await, ["false"]);
    require_format_2(&fixture).await.unwrap();

    // An interrupted upgrade has left one partition behind.
    let _: () = fixture.redis(&["HSET", META_KEYS[3], "version", "1"]).await;
    assert_eq!(upgrade().await, ["true"]);
    assert_eq!(get_versions(&fixture).await, [2; 5]);
    fixture.run("stream upgrade sails -y").await.assert_error("There is no stream \"sails\"");
}

#[tokio::test]
async fn upgrade_is_refused_while_a_worker_of_release_0_1_is_live_in_any_partition() {
    let fixture = Fixture::start().await;
    let worker = BillingHandler::default().start(&fixture, |settings| settings);
    fixture.wait_for_group("billing", |group| group.consumers.len() == 1).await;
    let (seconds, _): (u64, u64) = fixture.redis(&["TIME"]).await;
    let write_heartbeat = async |seen_at_ms: u64| {
        let heartbeat = format!("{seen_at_ms} 600000");
        let key = "{shop:sales#3}:consumers:billing";
        fixture.redis::<()>(&["HSET", key, "aw:old:1:0", &heartbeat]).await;
    };
    write_heartbeat(seconds * 1000).await;
    let _: () = fixture.redis(&["HSET", META_KEYS[4], "group:billing", "1"]).await;
    // A later join by this release does not hide it.
    fixture.run("group create sales billing").await;

    assert_first_use_is_refused(&fixture, "0.1 has joined it").await;
    fixture.run("stream upgrade sales -y").await.assert_error("\"aw:old:1:0\" of the group");
    assert_eq!(get_versions(&fixture).await, [1; 5]);

    write_heartbeat(1).await;
    fixture.run("stream upgrade sales -y").await.ok();
    assert_eq!(get_versions(&fixture).await, [2; 5]);
    fixture.publish_sale(1, "EUR").await;
    fixture.wait_until_drained("billing", 0).await;
    worker.stop().await;
}

#[tokio::test]
async fn first_job_moves_every_partition_and_a_legacy_stream_refuses_it() {
    let fixture = Fixture::start().await;
    fixture.run("publish sales report 1 --job --partitions 4").await.ok();
    assert_eq!(get_versions(&fixture).await, [2; 5]);

    let fixture = Fixture::start().await;
    let _: () = fixture.redis(&["HSET", META_KEYS[0], "version", "1", "partitions", "4"]).await;
    fixture.run("publish sales report 1 --job").await.assert_error("ackwell stream upgrade");
    assert_eq!(get_versions(&fixture).await, [1; 5]);
    assert!(fixture.run("tail sales --json").await.json().is_empty());
    fixture.run("stream upgrade sales --yes").await.ok();
    fixture.run("publish sales report 1 --job").await.ok();
}
