use std::collections::HashMap;

use ackwell_testing::{Cluster, Process, eventually};

use crate::fixture::Fixture;

async fn read_payloads(fixture: &Fixture) -> Vec<String> {
    let entries: Vec<(String, HashMap<String, String>)> =
        fixture.redis(&["XRANGE", "shop:jobs", "-", "+"]).await;
    assert!(entries.iter().all(|(_, fields)| fields["type"] == "job"));
    entries.into_iter().map(|(_, fields)| fields["json"].clone()).collect()
}

#[tokio::test]
async fn list_flags_apply() {
    let fixture = Fixture::start().await;
    fixture.redis::<()>(&["LPUSH", "old", "1", "two"]).await;
    let drain = "bridge list old --to jobs --type job --drain";
    assert_eq!(fixture.run(drain).await.ok(), "Moved 2 items.\n");
    fixture.redis::<()>(&["RPUSH", "old", "4", "5"]).await;
    fixture.redis::<()>(&["RPUSH", "busy", "3"]).await;
    let output = fixture.run(&format!("{drain} --rpush --processing busy --text --json")).await;
    assert_eq!(output.json()[0]["moved"], 3);
    assert_eq!(read_payloads(&fixture).await, ["1", r#""two""#, r#""3""#, r#""4""#, r#""5""#]);
    fixture.run(&format!("{drain} --partition 2")).await.assert_error("no partition 2");
}

#[tokio::test]
async fn sorted_set_in_milliseconds_requires_the_flag() {
    let fixture = Fixture::start().await;
    fixture.redis::<()>(&["ZADD", "old", "1700000000000", "1", "4100000000000", "2"]).await;
    let drain = "bridge zset old --to jobs --type job --drain";
    fixture.run(drain).await.assert_error("--milliseconds");
    fixture.run(&format!("{drain} --milliseconds")).await.ok();
    assert_eq!(read_payloads(&fixture).await, ["1"]);
}

#[tokio::test]
async fn killed_bridges_move_each_item_once() {
    let fixture = Fixture::start().await;
    let spawn_bridge =
        || Process::spawn(fixture.command("bridge list old --to jobs --type job")).unwrap();
    let items = Vec::from_iter((0..12_000).map(|n| n.to_string()));
    let mut bridges = [spawn_bridge(), spawn_bridge()];
    for (round, batch) in items.chunks(3_000).enumerate() {
        let push = ["LPUSH", "old"].into_iter().chain(batch.iter().map(String::as_str));
        fixture.redis::<()>(&Vec::from_iter(push)).await;
        let has_started =
            async || fixture.redis::<usize>(&["XLEN", "shop:jobs"]).await > round * 3_000;
        eventually("the batch starts to move", has_started).await;
        bridges[round % 2].kill().unwrap();
        bridges[round % 2] = spawn_bridge();
    }
    eventually("the list is empty", async || fixture.redis::<u64>(&["LLEN", "old"]).await == 0)
        .await;
    assert!(read_payloads(&fixture).await == items);
}

#[tokio::test]
async fn cross_slot_error_suggests_a_valid_stream_name() {
    let cluster = Cluster::start(3, 0).await.unwrap();
    let fixture = Fixture::at(&cluster.url()).await;
    let output = fixture.run("bridge list old --to jobs --type job --drain").await;
    output.assert_error(r#"name the stream "{old}.stream""#);
    let node = cluster.primary(cluster.slot("old").await.unwrap()).await.unwrap();
    let mut redis = cluster.nodes()[node].connection().await.unwrap();
    ackwell_testing::redis::cmd("LPUSH").arg("old").arg(1).exec_async(&mut redis).await.unwrap();
    let output = fixture.run("bridge list old --to {old}.stream --type job --drain").await;
    assert_eq!(output.ok(), "Moved 1 item.\n");
}

#[tokio::test]
async fn publish_script_is_printed_verbatim() {
    let printed = crate::fixture::run(crate::fixture::command("none", "script"), b"").await.ok();
    assert!(printed.starts_with("-- Ackwell's publish script, version 1."));
    assert_eq!(printed, ackwell::publish_script());
}
