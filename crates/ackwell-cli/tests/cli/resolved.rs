//! Dead letters that a handler has marked as resolved, and the last error of a retry.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use ackwell::prelude::*;
use ackwell_testing::{Cluster, eventually};

use crate::app::{BillingHandler, Running, Sale};
use crate::fixture::Fixture;

/// It resolves even numbers. From 2 on, it fails once after it has marked them.
#[derive(Handler)]
#[handler(message = Sale, group = "refunds", dead_letters_of = "billing", backoff = "10ms")]
struct Refunds;

impl Handle<Sale> for Refunds {
    async fn handle(&self, sale: Sale, cx: &Context) -> Outcome {
        let is_failing = sale.n >= 2 && cx.attempt() == 1;
        if is_failing || sale.n.is_multiple_of(2) {
            cx.mark_resolved();
        }
        if is_failing { Err("the bank is busy")? } else { Ok(()) }
    }
}

async fn list_resolved(fixture: &Fixture) -> Vec<u64> {
    let letters = fixture.run("dead list sales --json").await.json();
    let resolved = letters.iter().filter(|letter| letter["resolved_by"] == "refunds");
    let mut numbers: Vec<_> =
        resolved.filter_map(|letter| letter["payload"]["n"].as_u64()).collect();
    numbers.sort();
    numbers
}

async fn check_resolved_letters(fixture: &Fixture, is_ordered: bool) {
    let worker = BillingHandler::default().start(fixture, |settings| settings);
    let mut ids = Vec::new();
    for n in 0..5 {
        ids.push(fixture.publish_sale(n, "XXX").await);
    }
    fixture.wait_until_drained("billing", 5).await;
    worker.stop().await;
    let refunds = Worker::new(&fixture.client);
    let refunds =
        Running::start(refunds.handler_with(Refunds, |settings| settings.ordered(is_ordered)));
    eventually("three letters to be resolved", async || list_resolved(fixture).await.len() >= 3)
        .await;
    eventually("the handler to finish every letter", async || {
        fixture.get_group_status("'sales#dead:billing'", "refunds").await["unfinished"] == 0
    })
    .await;
    refunds.stop().await;
    assert_eq!(list_resolved(fixture).await, [0, 2, 4]);
    assert_eq!(fixture.run("dead list sales").await.ok().matches("(resolved)").count(), 3);
    assert!(fixture.run("dead show sales").await.ok().contains("resolved   by the group refunds"));

    let repair = format!("dead replay sales --id {} --payload 1", ids[0]);
    fixture.run(&repair).await.assert_error("--include-resolved");
    for (options, verb) in [("--dry-run", "Would replay"), ("", "Replayed")] {
        let expected = format!(
            "{verb} 2 dead letters to billing. Left out: 3 dead letters that a handler has marked \
             as resolved.\n"
        );
        assert_eq!(fixture.run(&format!("dead replay sales {options}")).await.ok(), expected);
    }
    assert_eq!(fixture.client.dead_letters("sales", "billing").replay_all().await.unwrap(), 0);
    fixture.run(&format!("dead purge sales --yes --id {}", ids[0])).await.ok();
    let replay = fixture.run("dead replay sales --include-resolved --json").await;
    assert_eq!(replay.get_field_values("/replayed"), ["2"]);
}

#[tokio::test]
async fn replay_leaves_out_resolved_letters_and_deletion_removes_their_marks() {
    for is_ordered in [false, true] {
        let fixture = Fixture::start().await;
        check_resolved_letters(&fixture, is_ordered).await;
        assert!(fixture.redis::<Vec<String>>(&["KEYS", "*resolved*"]).await.is_empty());
    }
}

#[tokio::test]
async fn letters_are_resolved_on_a_cluster() {
    let cluster = Cluster::start(3, 0).await.unwrap();
    check_resolved_letters(&Fixture::at(&cluster.url()).await, false).await;
}

#[derive(Handler)]
#[handler(message = Sale, group = "billing")]
struct MisplacedMark;

impl Handle<Sale> for MisplacedMark {
    async fn handle(&self, _: Sale, cx: &Context) -> Outcome {
        cx.mark_resolved();
        Ok(())
    }
}

#[tokio::test]
async fn mark_outside_a_handler_of_dead_letters_is_a_permanent_failure() {
    let fixture = Fixture::start().await;
    let _worker = Running::start(Worker::new(&fixture.client).handler(MisplacedMark));
    fixture.publish_sale(1, "EUR").await;
    fixture.wait_until_drained("billing", 1).await;
    let letter = fixture.run("dead list sales --json").await.json().remove(0);
    assert_eq!(letter["reason"], "permanent");
    assert!(letter["error"].as_str().unwrap().contains("`dead_letters_of`"), "{letter}");
}

#[tokio::test]
async fn waiting_retry_shows_its_last_error() {
    for (is_ordered, listing) in [(false, "timers sales"), (true, "pending sales")] {
        let fixture = Fixture::start().await;
        let id = fixture.publish_sale(1, "LATER").await;
        let _worker = BillingHandler::default()
            .start(&fixture, |settings| settings.max_attempts(2).ordered(is_ordered));
        eventually("the retry to be listed", async || {
            fixture.run(listing).await.stdout.contains("Z: try later")
        })
        .await;
        let sighting = fixture.run(&format!("find sales {id} --json")).await;
        assert_eq!(sighting.get_field_values("/message/last_error"), ["try later"]);
    }
}
