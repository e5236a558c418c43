//! Replicas, Sentinel and Cluster.

use ackwell::prelude::*;
use ackwell_testing::{Cluster, Replicated, Sentinel};
use serde::{Deserialize, Serialize};

use crate::fixture::{Fixture, query_redis};

#[tokio::test]
async fn row_is_marked_sent_only_after_replication() {
    let mut fixture = Fixture::start().await;
    let mut topology = Replicated::start(1).await.unwrap();
    fixture.client = Client::connect(&topology.url()).await.unwrap();
    topology.nodes_mut()[1].freeze().unwrap();
    fixture.commit(0..3).await;
    let _relays = fixture.spawn_relays(2);
    fixture.wait_for_error("notes", "replica").await;
    assert_eq!(query_redis::<u64>(&topology.nodes()[0], &["XLEN", "notes"]).await, 3);
    assert_eq!(fixture.count_rows("ackwell_outbox_sent").await, 0);

    topology.nodes_mut()[1].thaw().unwrap();
    fixture.wait_until_sent().await;
    assert_eq!(query_redis::<u64>(&topology.nodes()[1], &["XLEN", "notes"]).await, 3);
}

#[tokio::test]
async fn each_row_is_stored_once_through_a_sentinel_failover() {
    let mut fixture = Fixture::start().await;
    let mut topology = Sentinel::start().await.unwrap();
    fixture.client = Client::connect(&topology.url()).await.unwrap();
    let _relays = fixture.spawn_relays(2);
    let old = topology.primary().await.unwrap();
    for number in 0..40 {
        fixture.commit([number]).await;
        if number == 20 {
            topology.nodes_mut()[old].kill().await.unwrap();
        }
    }
    let new = topology.primary().await.unwrap();
    topology.nodes_mut()[old].restart().await.unwrap();
    fixture.wait_until_sent().await;
    assert_eq!(query_redis::<u64>(&topology.nodes()[new], &["XLEN", "notes"]).await, 40);
}

#[tokio::test]
async fn partitions_reach_their_cluster_nodes() {
    #[derive(Message, Serialize, Deserialize)]
    #[message(stream = "spread", name = "spread", partitions = 8)]
    struct Partitioned(#[message(key)] u32);

    let mut fixture = Fixture::start().await;
    let topology = Cluster::start(3, 0).await.unwrap();
    fixture.client = Client::connect(&topology.url()).await.unwrap();
    fixture.commit_all(&Vec::from_iter((0..100).map(Partitioned))).await;
    let _relays = fixture.spawn_relays(2);
    fixture.wait_until_sent().await;
    let mut stored = Vec::new();
    for node in topology.nodes() {
        let mut entry_count = 0;
        for key in query_redis::<Vec<String>>(node, &["KEYS", "spread#*"]).await {
            entry_count += query_redis::<u64>(node, &["XLEN", &key]).await;
        }
        stored.push(entry_count);
    }
    assert!(stored.iter().sum::<u64>() == 100 && !stored.contains(&100), "{stored:?}");
}
