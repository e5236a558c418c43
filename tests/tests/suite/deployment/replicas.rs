//! Which replicas a publish waits for, across clients and replica replacements.

use std::pin::pin;

use ackwell_testing::{Replicated, Server};

use super::{assert_pending, query};
use crate::prelude::*;

/// Longer than any test, so a publish that succeeds has not outwaited it.
const LONG_GRACE: Duration = Duration::from_secs(3600);

async fn connect(primary: &Server, grace: Duration, deadline: Duration) -> Client {
    let builder = Fixture::builder(&primary.url()).replica_grace(grace).publish_deadline(deadline);
    builder.connect().await.unwrap()
}

async fn wait_for_replica_count(primary: &Server, expected: usize) {
    eventually("the primary lists the expected replicas", async || {
        let info: String = query(primary, ("INFO", "replication")).await;
        info.matches("state=online").count() == expected
    })
    .await;
}

async fn start_replica(primary: &Server) -> Server {
    let port = primary.port().to_string();
    Server::start_with(&["--replicaof", "127.0.0.1", &port]).await.unwrap()
}

/// Breaks the replication link and leaves the replica running, so it can still be promoted.
async fn disconnect_replica(replica: &Server) {
    query::<()>(replica, ("REPLICAOF", "NO", "ONE")).await;
}

#[tokio::test]
async fn new_client_waits_for_replica_that_an_exited_client_saw() {
    let layout = Replicated::start(2).await.unwrap();
    let [primary, _, replica] = layout.nodes() else { panic!("expected three nodes") };
    drop(connect(primary, LONG_GRACE, LONG_GRACE).await);
    disconnect_replica(replica).await;
    wait_for_replica_count(primary, 1).await;

    let client = connect(primary, LONG_GRACE, LONG_GRACE).await;
    let mut publish = pin!(client.publish(&Job::plain(1)));
    assert_pending(&mut publish).await;
    replica.follow(primary).await.unwrap();
    publish.await.unwrap();
    assert_eq!(query::<usize>(replica, ("XLEN", Fixture::STREAM)).await, 1);
}

#[tokio::test]
async fn first_client_waits_for_replica_that_no_client_saw() {
    let layout = Replicated::start(1).await.unwrap();
    let [primary, replica] = layout.nodes() else { panic!("expected two nodes") };
    disconnect_replica(replica).await;
    wait_for_replica_count(primary, 0).await;

    let client = connect(primary, LONG_GRACE, ms(500)).await;
    let error = client.publish(&Job::plain(1)).await.unwrap_err();
    assert_error(&error, ErrorKind::Unavailable, "0 of the 1 replicas");
}

#[tokio::test]
async fn short_lived_clients_share_one_grace_period() {
    let mut layout = Replicated::start(1).await.unwrap();
    let grace = ms(3000);
    drop(connect(&layout.nodes()[0], grace, ms(300)).await);
    let killed_at = Instant::now();
    layout.nodes_mut()[1].kill().await.unwrap();

    eventually("a new client publishes", async || {
        let client = connect(&layout.nodes()[0], grace, ms(300)).await;
        client.publish(&Job::plain(1)).await.is_ok()
    })
    .await;
    assert!(killed_at.elapsed() >= grace);
}

#[tokio::test]
async fn new_client_of_promoted_replica_waits_only_for_the_other_replicas() {
    let layout = Replicated::start(2).await.unwrap();
    let [primary, promoted, other] = layout.nodes() else { panic!("expected three nodes") };
    connect(primary, LONG_GRACE, LONG_GRACE).await.publish(&Job::plain(1)).await.unwrap();
    promoted.promote().await.unwrap();

    let client = connect(promoted, LONG_GRACE, ms(30_000)).await;
    let mut publish = pin!(client.publish(&Job::plain(2)));
    assert_pending(&mut publish).await;
    other.follow(promoted).await.unwrap();
    publish.await.unwrap();
}

#[tokio::test]
async fn publishes_continue_when_stopped_replica_is_replaced() {
    for is_overlapping in [false, true] {
        let mut layout = Replicated::start(1).await.unwrap();
        let client = connect(&layout.nodes()[0], LONG_GRACE, ms(15_000)).await;
        client.publish(&Job::plain(1)).await.unwrap();
        if !is_overlapping {
            layout.nodes_mut()[1].kill().await.unwrap();
        }
        let replacement = start_replica(&layout.nodes()[0]).await;
        eventually("the replacement is in sync", async || {
            query::<String>(&replacement, "INFO").await.contains("master_link_status:up")
        })
        .await;
        if is_overlapping {
            wait_for_replica_count(&layout.nodes()[0], 2).await;
            drop(connect(&layout.nodes()[0], LONG_GRACE, ms(15_000)).await);
            layout.nodes_mut()[1].kill().await.unwrap();
        }

        client.publish(&Job::plain(2)).await.unwrap();
        let new_client = connect(&layout.nodes()[0], LONG_GRACE, ms(15_000)).await;
        new_client.publish(&Job::plain(3)).await.unwrap();
        assert_eq!(query::<usize>(&replacement, ("XLEN", Fixture::STREAM)).await, 3);
        assert_eq!(client.warnings(), [""; 0]);
    }
}

#[tokio::test]
async fn new_replica_does_not_replace_one_that_can_still_be_promoted() {
    let layout = Replicated::start(1).await.unwrap();
    let [primary, replica] = layout.nodes() else { panic!("expected two nodes") };
    drop(connect(primary, LONG_GRACE, LONG_GRACE).await);
    disconnect_replica(replica).await;
    wait_for_replica_count(primary, 0).await;
    let _new_replica = start_replica(primary).await;
    wait_for_replica_count(primary, 1).await;

    let client = connect(primary, LONG_GRACE, ms(2500)).await;
    let error = client.publish(&Job::plain(1)).await.unwrap_err();
    assert_error(&error, ErrorKind::Unavailable, "of the 2 replicas");
}
