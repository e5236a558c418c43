use ackwell_testing::{Sentinel, Setup};

use super::acl::{add_user, assert_nothing_was_denied};
use super::smoke_test::run_smoke_test;
use super::{WorkerFactory, query};
use crate::prelude::*;

#[tokio::test]
async fn every_feature_survives_a_failover_a_killed_primary_and_a_failback() {
    let mut layout = Sentinel::start().await.unwrap();
    for node in layout.nodes() {
        add_user(node, "ackwell").await;
    }
    for sentinel in layout.sentinels() {
        add_user(sentinel, "watcher").await;
    }
    let url = layout.url().replace("//", "//ackwell:pw@");
    let url = url + "/2?sentinel_user=watcher&sentinel_password=pw";
    // Sentinel promotes the replica with the lowest number here.
    query::<()>(&layout.nodes()[0], ("CONFIG", "SET", "replica-priority", 1)).await;
    run_smoke_test(&url, async |smoke_test| {
        let second = layout.failover().await.unwrap();
        smoke_test.wait_for_progress().await;
        layout.settled().await.unwrap();
        layout.nodes_mut()[second].kill().await.unwrap();
        assert_eq!(layout.primary().await.unwrap(), 0);
        smoke_test.wait_for_progress().await;
    })
    .await;
    assert_nothing_was_denied(&layout.nodes()[0]).await;
    for sentinel in layout.sentinels() {
        assert_nothing_was_denied(sentinel).await;
    }
}

#[tokio::test]
async fn blocked_read_follows_demotion_and_survives_frozen_sentinels() {
    let setup = Setup::default().password("data@#1").sentinel_password("watch&+2");
    let (layout, workers) = (Sentinel::start_with(&setup).await.unwrap(), WorkerFactory::new());
    let url = |data: &str, rest: &str| layout.url().replace("//", &format!("//:{data}@")) + rest;
    for (url, expected) in [
        (url("data%40%231", ""), "sentinel_password"),
        (url("data%40%231", "?sentinel_password=hunter2"), "sentinel_password"),
        (url("hunter2", "?sentinel_password=watch%26+2"), "refused the user name or password"),
    ] {
        let error = Client::connect(&url).await.unwrap_err();
        assert_error(&error, ErrorKind::Authentication, expected);
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    let url = url("data%40%231", "?sentinel_password=watch%26+2");
    let error = Client::connect(&url.replace("/main", "/other")).await.unwrap_err();
    assert_error(&error, ErrorKind::NotFound, "no service named \"other\"");

    let client = Client::connect(&url).await.unwrap();
    let worker = workers.start_worker(&client).await;
    layout.sentinels().iter().for_each(|sentinel| sentinel.freeze().unwrap());
    let has_warning = async || worker.health.warnings().concat().contains("would not be detected");
    eventually("the stall shows in health", has_warning).await;
    workers.publish_and_wait(&client, 1).await;
    layout.sentinels().iter().for_each(|sentinel| sentinel.thaw().unwrap());

    layout.failover().await.unwrap();
    // The worker has published nothing that would reveal the failover, and one Sentinel does not reply.
    layout.sentinels()[0].freeze().unwrap();
    workers.publish_and_wait(&Client::connect(&url).await.unwrap(), 2).await;
}

#[tokio::test]
async fn partitioned_primary_confirms_nothing_after_the_grace_period() {
    let mut layout = Sentinel::start().await.unwrap();
    let client = Client::builder(&layout.url()).replica_grace(ms(1500)).publish_deadline(ms(4000));
    let client = client.connect().await.unwrap();
    client.publish(&Job::plain(1)).await.unwrap();
    // The client is partitioned with the primary, and the others may have replaced it.
    for sentinel in layout.sentinels_mut() {
        sentinel.kill().await.unwrap();
    }
    for replica in &mut layout.nodes_mut()[1..] {
        replica.kill().await.unwrap();
    }
    let error = client.publish(&Job::plain(2)).await.unwrap_err();
    assert!(error.to_string().contains("0 of the 2 replicas"), "{error:?}");
}

#[tokio::test]
async fn wrong_url_scheme_error_names_the_right_one() {
    let layout = Sentinel::start().await.unwrap();
    let (data, sentinel) = (layout.nodes()[0].url(), layout.sentinels()[0].url());
    for (url, expected) in [
        (sentinel, "redis-sentinel://"),
        (data.replace("redis:", "redis-sentinel:") + "/main", "is not a Sentinel"),
        (data.replace("redis:", "redis-cluster:"), "for a Redis Cluster only"),
    ] {
        assert_error(&Client::connect(&url).await.unwrap_err(), ErrorKind::Incompatible, expected);
    }
}
