//! An operator's change is confirmed only once the replicas have it, and fails promptly in an outage.

use std::pin::pin;

use ackwell::Durability;
use ackwell::inspect::{Inspector, Position};
use ackwell_testing::{Replicated, Server, redis};

use crate::prelude::*;

const DEAD_KEY: &str = "{jobs}:dead:crew";

#[derive(Clone, Copy, Debug)]
enum Change {
    CreateGroup,
    Replay,
    ReplayDeadLetter,
    RepairDeadLetter,
    PurgeDeadLetter,
    ReplayAllDeadLetters,
    PurgeAllDeadLetters,
    DeleteGroup,
}

impl Change {
    /// In an order in which each has something to change.
    const ALL: [Self; 8] = [
        Self::CreateGroup,
        Self::Replay,
        Self::ReplayDeadLetter,
        Self::RepairDeadLetter,
        Self::PurgeDeadLetter,
        Self::ReplayAllDeadLetters,
        Self::PurgeAllDeadLetters,
        Self::DeleteGroup,
    ];

    async fn apply(self, client: &Client, position: Position) -> ackwell::Result<()> {
        let inspector = Inspector::new(client);
        let letters = client.dead_letters("jobs", "crew");
        match self {
            Self::CreateGroup => inspector.create_group("jobs", "crew", Start::New).await.map(drop),
            Self::Replay => inspector.replay("jobs", "crew").run().await.map(drop),
            Self::ReplayDeadLetter => letters.replay([position]).await.map(drop),
            Self::RepairDeadLetter => letters.replay_repaired(position, "7").await.map(drop),
            Self::PurgeDeadLetter => letters.purge([position]).await.map(drop),
            Self::ReplayAllDeadLetters => letters.replay_all().await.map(drop),
            Self::PurgeAllDeadLetters => letters.purge_all().await.map(drop),
            Self::DeleteGroup => inspector.delete_group("jobs", "crew").force(true).run().await,
        }
    }
}

async fn add_dead_letter(server: &Server) -> Position {
    let mut connection = server.connection().await.unwrap();
    let mut command = redis::cmd("XADD");
    command.arg((DEAD_KEY, "*", "type", "job", "json", "1"));
    command.query_async::<String>(&mut connection).await.unwrap().parse().unwrap()
}

/// With `is_repeat`, a client that does not wait makes each change first, so that the client under
/// test finds nothing to change.
async fn assert_changes_wait_for_replica(changes: &[Change], is_repeat: bool) {
    let layout = Replicated::start(1).await.unwrap();
    let [primary, replica] = layout.nodes() else { panic!() };
    let builder = Client::builder(&layout.url()).durability(Durability::Primary);
    let non_waiting_client = builder.connect().await.unwrap();
    non_waiting_client.publish(&Job::plain(1)).await.unwrap();

    for change in changes {
        let position = add_dead_letter(primary).await;
        // WAIT may cover only a connection's own writes, so each change needs a new connection.
        let client = Client::connect(&layout.url()).await.unwrap();
        replica.freeze().unwrap();
        if is_repeat {
            change.apply(&non_waiting_client, position).await.unwrap();
        }
        let mut result = pin!(change.apply(&client, position));
        let early_result = tokio::time::timeout(ms(400), &mut result).await;
        assert!(early_result.is_err(), "{change:?} did not wait: {early_result:?}");
        replica.thaw().unwrap();
        result.await.unwrap();
    }
}

#[tokio::test]
async fn admin_changes_wait_for_replicas() {
    assert_changes_wait_for_replica(&Change::ALL, false).await;
}

#[tokio::test]
async fn repeated_admin_changes_wait_for_replicas() {
    // A repeated deletion of a group fails with `NotFound`.
    assert_changes_wait_for_replica(&Change::ALL[..7], true).await;
}

#[tokio::test]
async fn unconfirmed_purge_fails_and_reports_that_it_may_be_applied() {
    let layout = Replicated::start(1).await.unwrap();
    let [primary, replica] = layout.nodes() else { panic!() };
    let position = add_dead_letter(primary).await;
    let client = Client::connect(&layout.url()).await.unwrap();
    replica.freeze().unwrap();
    let error = client.dead_letters("jobs", "crew").purge([position]).await.unwrap_err();
    replica.thaw().unwrap();
    assert_error(&error, ErrorKind::Unavailable, "may have been applied");
}

#[tokio::test]
async fn replay_fails_before_the_publish_deadline_when_redis_stops() {
    let mut server = Server::start().await.unwrap();
    let mut positions = Vec::new();
    for _ in 0..100 {
        positions.push(add_dead_letter(&server).await);
    }
    let builder = Client::builder(&server.url()).publish_deadline(Duration::from_secs(600));
    let letters = builder.connect().await.unwrap().dead_letters("jobs", "crew");
    let slow_letters = letters.clone().rate(Rate::per_second(1));
    let replay = tokio::spawn(async move { slow_letters.replay(positions).await });
    eventually("the replay has started", async || letters.count().await.unwrap() < 100).await;

    server.kill().await.unwrap();
    let result = tokio::time::timeout(Duration::from_secs(30), replay).await.unwrap().unwrap();
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Unavailable);
}
