//! `ackwell job`, and jobs in the other commands.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ackwell::prelude::*;
use ackwell::{HandleJob, JobContext, JobError, JobState};
use ackwell_testing::{Cluster, eventually};
use serde_json::json;

use crate::fixture::{Fixture, run};
use crate::job_app::{Behavior, Export, Exporter, RowWriter};

const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
fn assert_contains(text: &str, expected_parts: &[&str]) {
    for expected in expected_parts {
        assert!(text.contains(expected), "{expected:?} is not in {text}");
    }
}

async fn is_changed(fixture: &Fixture, line: &str) -> bool {
    fixture.run(&format!("{line} --json")).await.json()[0]["changed"] == true
}

/// Publishes a job for each state but `queued` and `cancelled`, with that state as its id.
async fn publish_each_state(fixture: &Fixture) {
    let delayed = Export { id: "delayed".into(), behavior: Behavior::Succeed };
    fixture.client.publish(&delayed).delay(HOUR).await.unwrap();
    let jobs = [
        (Behavior::Succeed, JobState::Succeeded),
        (Behavior::FailOnce, JobState::Retrying),
        (Behavior::Fail, JobState::Failed),
        (Behavior::RunUntilCancelled, JobState::Running),
        (Behavior::WaitForSignal, JobState::Suspended),
    ];
    for (behavior, state) in jobs {
        fixture.publish_export(&state.to_string(), behavior).await;
    }
    for (_, state) in jobs {
        fixture.wait_for_job(&state.to_string(), state).await;
    }
}

async fn check_reading(fixture: &Fixture) {
    let all = ["delayed", "failed", "retrying", "running", "succeeded", "suspended"];
    assert_eq!(fixture.list_job_ids("exports").await, all);
    assert_eq!(fixture.list_job_ids("exports --type export --type other").await, all);
    assert_eq!(fixture.list_job_ids("exports --state FAILED,running").await, ["failed", "running"]);
    assert!(fixture.list_job_ids("exports --type 'exp*'").await.is_empty());
    assert_eq!(fixture.list_job_ids("exports -n 2").await.len(), 2);
    eventually("the progress to be stored", async || {
        fixture.show_export("running").await["progress"] == json!({"completed": 40, "total": 1000})
    })
    .await;
    let table = fixture.run("job list exports").await.ok();
    assert_contains(&table, &["40 of 1,000", "on aw:", "disk full\\u001b", "bad query"]);

    assert_eq!(fixture.show_export("succeeded").await["output"], "/succeeded.csv");
    let retrying = fixture.show_export("retrying").await;
    assert!(retrying["due_at"].is_string() && retrying["group"] == "exporters", "{retrying}");
    assert_contains(retrying["attempts"][0]["error"].as_str().unwrap(), &["disk full"]);
    assert_eq!(fixture.show_export("suspended").await["waits_for"], json!(["payment"]));
    for (id, expected_parts) in [
        ("succeeded", &["output     \"/succeeded.csv\""][..]),
        ("failed", &["error      bad query\n", "ATTEMPT ENDED"]),
        ("suspended", &["waits for  signal \"payment\": until 20", "reserve  step    succeeded"]),
    ] {
        assert_contains(&fixture.run(&format!("job show exports {id}")).await.ok(), expected_parts);
    }
}

async fn check_changing(fixture: &Fixture, exporter: &Exporter) {
    exporter.is_repaired.store(true, SeqCst);
    for id in ["delayed", "retrying", "failed"] {
        assert!(is_changed(fixture, &format!("job retry exports {id}")).await, "{id}");
        assert_eq!(fixture.wait_for_export(id).await, format!("/{id}.csv"));
    }
    assert!(!is_changed(fixture, "job retry exports suspended").await);

    assert!(is_changed(fixture, "job cancel exports running").await);
    fixture.wait_for_job("running", JobState::Cancelled).await;
    let output = fixture.run("job cancel exports succeeded").await.ok();
    assert_contains(&output, &["Nothing was changed", "is succeeded"]);

    let signal = r#"job signal exports suspended payment '{"cents":4200,"notes":["ü"]}'"#;
    assert!(is_changed(fixture, signal).await);
    assert!(!is_changed(fixture, signal).await);
    assert_eq!(fixture.wait_for_export("suspended").await, r#"4200 ["ü"]"#);
}

/// The parent and its children are in different streams, and so on Cluster in different slots.
async fn check_group_deletion(fixture: &Fixture) {
    let row_worker = fixture.start_job_worker(RowWriter);
    fixture.publish_export("parent", Behavior::RunChildren).await;
    fixture.wait_for_children("parent").await;
    let children = json!({
        "total": 3, "succeeded": 1, "failed": 0, "cancelled": 0, "is_spawned": true,
    });
    assert_eq!(fixture.show_export("parent").await["steps"][0]["children"], children);
    let output = fixture.run("job show exports parent").await.ok();
    assert_contains(&output, &["children \"rows\": 1 succeeded, 0 failed and 0 cancelled, of 3"]);

    row_worker.stop().await;
    assert_contains(
        &fixture.run("group delete rows writers --force --dry-run").await.ok(),
        &["2 unfinished messages"],
    );
    fixture.run("group delete rows writers --force --yes").await.ok();
    assert_eq!(fixture.wait_for_export("parent").await, "2 cancelled");
    assert_eq!(fixture.list_job_ids("rows --state cancelled").await.len(), 2);
    assert_eq!(fixture.list_job_ids("rows --state succeeded").await.len(), 1);
}

async fn check_every_command(fixture: &Fixture) {
    let exporter = Exporter::default();
    let worker = fixture.start_job_worker(exporter.clone());
    publish_each_state(fixture).await;
    check_reading(fixture).await;
    check_changing(fixture, &exporter).await;
    check_group_deletion(fixture).await;
    let publish = r#"publish exports export '{"id":"new","behavior":"succeed"}' --id-field id"#;
    fixture.run(publish).await.ok();
    assert_eq!(fixture.wait_for_export("new").await, "/new.csv");
    worker.stop().await;
    assert!(!is_changed(fixture, "stream upgrade exports").await);
}

#[tokio::test]
async fn every_job_command_works_on_one_server() {
    check_every_command(&Fixture::start().await).await;
}

#[tokio::test]
async fn every_job_command_works_on_a_cluster() {
    let cluster = Cluster::start(3, 0).await.unwrap();
    check_every_command(&Fixture::at(&cluster.url()).await).await;
}

#[tokio::test]
async fn filters_select_the_jobs_to_cancel_or_retry() {
    let (fixture, exporter) = (Fixture::start().await, Exporter::default());
    let _worker = fixture.start_job_worker(exporter.clone());
    publish_each_state(&fixture).await;
    exporter.is_repaired.store(true, SeqCst);
    let get_count = async |line: &str, pointer| {
        fixture.run(&format!("{line} --json")).await.get_field_values(pointer).remove(0)
    };

    fixture.run("job cancel exports --yes").await.assert_error("--state or --type");
    fixture.run("job retry exports --type export --yes").await.assert_error("--state");
    fixture.run("job cancel exports --type export").await.assert_error("cancel 4 jobs");
    assert_eq!(get_count("job cancel exports --type other --yes", "/cancelled").await, "0");
    let retry = "job retry exports --state retrying,failed";
    assert_eq!(get_count(&format!("{retry} --dry-run"), "/retried").await, "2");
    assert_eq!(get_count(&format!("{retry} --yes"), "/retried").await, "2");
    for id in ["retrying", "failed"] {
        fixture.wait_for_job(id, JobState::Succeeded).await;
    }

    assert_eq!(get_count("job cancel exports --state delayed --dry-run", "/cancelled").await, "1");
    assert_eq!(
        get_count("job cancel exports --state delayed,suspended -y", "/cancelled").await,
        "2"
    );
    assert_eq!(fixture.list_job_ids("exports --state cancelled").await, ["delayed", "suspended"]);
    assert_eq!(fixture.list_job_ids("exports --state running").await, ["running"]);
}

#[tokio::test]
async fn job_of_an_undeclared_type_is_published_and_found() {
    let fixture = Fixture::start().await;
    fixture.run("publish reports plain 1 --id 'a[1]*'").await.ok();
    assert!(fixture.list_job_ids("reports").await.is_empty());
    fixture.run("job show reports 'a[1]*'").await.assert_error("has no job \"a[1]*\"");
    fixture.run("job list report").await.assert_error("There is no stream");
    fixture.run("job list reports --state done").await.assert_error("write delayed, queued");

    fixture.run("publish reports daily 1 --job --id 'a[1]*'").await.ok();
    let show =
        async |options: &str| fixture.run(&format!("job show reports 'a[1]*' {options}")).await;
    assert_eq!(show("--json").await.get_field_values("/state"), ["queued"]);
    fixture.run("publish reports weekly 1 --job-retention 7d --id 'a[1]*'").await.ok();
    show("").await.assert_error("[\"daily\", \"weekly\"]");
    assert_eq!(show("--type weekly --json").await.get_field_values("/type"), ["weekly"]);
    fixture.run("job signal reports other go").await.assert_error("has no job \"other\"");
    fixture.run("job signal reports 'a[1]*' go '{' --type daily").await.assert_error("not JSON");

    // More than one page of HSCAN, and a record that does not decode.
    let payloads = "1\n".repeat(1500);
    run(fixture.command("publish reports hourly --job"), payloads.as_bytes()).await.ok();
    let _: () = fixture.redis(&["HSET", "{shop:reports}:jobs", "hourly\ncorrupt", "\x01"]).await;
    let states =
        fixture.run("job list reports --type hourly --json").await.get_field_values("/state");
    assert_eq!(states.iter().filter(|state| *state == "queued").count(), 1500);
    assert_eq!(states.iter().filter(|state| *state == "unreadable").count(), 1);
}

#[tokio::test]
async fn debounced_publishes_run_once_with_the_last_payload() {
    let fixture = Fixture::start().await;
    let publish = async |behavior: &str, options: &str| {
        let json = json!({ "id": "a", "behavior": behavior });
        fixture.run(&format!("publish exports export '{json}' --partitions 3 {options}")).await
    };
    publish("fail", "--debounce 1h").await.assert_error("--id");
    publish("fail", "--id a --debounce 1h --debounce-max-wait 1m").await.assert_error("shorter");
    publish("fail", "--id a --debounce 1h").await.ok();
    publish("succeed", "--id-field id --debounce 1h --debounce-max-wait 2h").await.ok();
    assert_eq!(fixture.list_job_ids("exports --state delayed").await, ["a"]);

    let _worker = fixture.start_job_worker(Exporter::default());
    assert!(is_changed(&fixture, "job retry exports a").await);
    assert_eq!(fixture.wait_for_export("a").await, "/a.csv");
}

#[tokio::test]
async fn publish_makes_a_job_of_a_declared_type() {
    let fixture = Fixture::start().await;
    let worker = fixture.start_job_worker(Exporter::default());
    fixture.publish_export("first", Behavior::Succeed).await;
    fixture.wait_for_export("first").await;
    worker.stop().await;

    // Without the declared `unique`, this id would still be a duplicate.
    fixture.run("publish exports export 1 --id first").await.ok();
    assert_eq!(fixture.show_export("first").await["state"], "queued");
}

#[tokio::test]
async fn suspended_job_is_found_and_is_outside_the_backlog() {
    let fixture = Fixture::start().await;
    let _worker = fixture.start_job_worker(Exporter::default());
    for id in ["a", "b", "c", "d", "e"] {
        fixture.publish_export(id, Behavior::WaitForSignal).await;
        fixture.wait_for_job(id, JobState::Suspended).await;
        // One message for each partition.
        fixture.run("stream set exports --max-backlog 3").await.ok();
    }
    let status = fixture.get_group_status("exports", "exporters").await;
    let counts = ["suspended", "unfinished", "backlog", "retrying"].map(|name| &status[name]);
    assert_eq!(counts, [5, 5, 0, 0]);

    let sighting = fixture.run("find exports c --json").await.json().remove(0);
    assert!(sighting["state"] == "suspended" && sighting["due_at"].is_string(), "{sighting}");
    let replay = fixture.run("replay exports -g exporters --since 1h --json").await.json();
    assert_eq!([&replay[0]["replayed"], &replay[0]["unfinished"]], [0, 5]);
}

#[tokio::test]
async fn replay_leaves_out_the_letter_of_an_older_generation() {
    let fixture = Fixture::start().await;
    let _worker = fixture.start_job_worker(Exporter::default());
    fixture.publish_export("a", Behavior::Fail).await;
    fixture.wait_for_job("a", JobState::Failed).await;
    let publish = r#"publish exports export '{"id":"a","behavior":"succeed"}' --id a"#;
    fixture.run(publish).await.ok();
    fixture.wait_for_job("a", JobState::Succeeded).await;

    for options in ["--dry-run", ""] {
        let output = fixture.run(&format!("dead replay exports {options}")).await.ok();
        assert_contains(&output, &[" 0 dead letters", "1 dead letter whose job has a newer"]);
    }
    fixture.run("dead replay exports --payload 1").await.assert_error("newer generation");
}

#[derive(Handler)]
#[handler(job = Export, group = "successors")]
struct Successor;

impl HandleJob<Export> for Successor {
    async fn handle_job(&self, _: Export, _: &JobContext) -> Outcome<String> {
        Ok("from the successor".into())
    }
}

#[tokio::test]
async fn group_deletion_ends_its_jobs_and_releases_their_type() {
    let fixture = Fixture::start().await;
    let worker = fixture.start_job_worker(Exporter::default());
    publish_each_state(&fixture).await;
    fixture.run("publish exports other 1 --job --id unowned").await.ok();
    let job = fixture.client.job::<Export>("suspended");
    let waiter = tokio::spawn(async move { job.wait_for_output(HOUR).await });
    worker.stop().await;

    fixture.run("group delete exports exporters --force --yes").await.ok();
    assert!(matches!(waiter.await.unwrap(), Err(JobError::Cancelled)));
    let cancelled = ["delayed", "retrying", "running", "suspended"];
    assert_eq!(fixture.list_job_ids("exports --state cancelled").await, cancelled);
    let others = fixture.list_job_ids("exports --state queued,failed,succeeded").await;
    assert_eq!(others, ["succeeded", "unowned"]);
    assert!(fixture.run("timers exports --json").await.json().is_empty());

    let _worker = fixture.start_job_worker(Successor);
    fixture.publish_export("new", Behavior::Succeed).await;
    assert_eq!(fixture.wait_for_export("new").await, "from the successor");
    assert_eq!(fixture.list_job_ids("exports --state cancelled").await, cancelled);
}
