//! `Context::publish` inside `Inbox::once`.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ackwell::prelude::*;
use ackwell_postgres::Inbox;
use ackwell_testing::eventually;
use serde::{Deserialize, Serialize};
use sqlx::{Executor, PgConnection};
use tokio::task::JoinSet;

use crate::fixture::{Fixture, Note};

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "orders", name = "order")]
struct Order(u32);

/// Publishes a note for each order.
#[derive(Handler)]
#[handler(message = Order, group = "notifiers", concurrency = 1)]
struct Notifier {
    inbox: Inbox,
    hangs_after_commit: bool,
}

impl Handle<Order> for Notifier {
    async fn handle(&self, order: Order, cx: &Context) -> Outcome {
        let work = async |_: &mut PgConnection| {
            cx.publish(&Note(order.0));
            Ok(())
        };
        self.inbox.once(cx, work).await?;
        if self.hangs_after_commit {
            pending::<()>().await;
        }
        Ok(())
    }
}

fn spawn_worker(fixture: &Fixture, hangs_after_commit: bool) -> JoinSet<ackwell::Result<()>> {
    let handler = Notifier { inbox: Inbox::new(&fixture.pool), hangs_after_commit };
    let worker = Worker::new(&fixture.client)
        .handler_with(handler, |settings| settings.lease(Duration::from_secs(2)));
    JoinSet::from_iter([worker.run_until(pending::<()>())])
}

#[tokio::test]
async fn follow_up_is_sent_once_after_crash_between_commit_and_acknowledgement() {
    let fixture = Fixture::start().await;
    fixture.client.publish(&Order(1)).id("first").await.unwrap();
    let mut crashing_worker = spawn_worker(&fixture, true);
    eventually("the work commits", async || fixture.count_rows("ackwell_inbox").await == 1).await;
    crashing_worker.shutdown().await;

    let _worker = spawn_worker(&fixture, false);
    eventually("the follow-up is sent", async || fixture.read_notes().await == [1]).await;

    // A duplicate that arrives after the acknowledgement sends nothing.
    fixture.query_redis::<()>(&["DEL", "{orders}:ids"]).await;
    assert!(!fixture.client.publish(&Order(1)).id("first").await.unwrap().is_duplicate());
    fixture.client.publish(&Order(2)).await.unwrap();
    eventually("the next order is handled", async || fixture.read_notes().await.contains(&2)).await;
    assert_eq!(fixture.read_notes().await, [1, 2]);
}

fn get_published_notes(cx: &Context) -> Vec<u32> {
    cx.published::<Note>().into_iter().map(|note| note.0).collect()
}

#[tokio::test]
async fn only_follow_ups_of_committed_work_are_recorded() {
    let fixture = Fixture::start().await;
    let inbox = Inbox::new(&fixture.pool);
    let cx = Context::test().with_id("same");
    cx.publish(&Note(1));
    let fail = async |_: &mut PgConnection| {
        cx.publish(&Note(2));
        Err("rolled back".into())
    };
    inbox.once(&cx, fail).await.unwrap_err();
    let succeed = async |_: &mut PgConnection| {
        cx.publish(&Note(3));
        Ok(())
    };
    inbox.once(&cx, succeed).await.unwrap();
    assert_eq!(get_published_notes(&cx), [1, 3]);

    let redelivery = Context::test().with_id("same");
    inbox.once(&redelivery, async |_| Err("it ran again".into())).await.unwrap();
    assert_eq!(get_published_notes(&redelivery), [3]);
}

#[tokio::test]
async fn follow_up_is_recorded_after_search_path_and_role_change() {
    let fixture = Fixture::start().await;
    let inbox = Inbox::new(&fixture.pool);
    let cx = Context::test().with_id("same");
    let work = async |tx: &mut PgConnection| {
        cx.publish(&Note(1));
        tx.execute("SET LOCAL search_path = tenant; SET LOCAL ROLE pg_monitor").await?;
        Ok(())
    };
    inbox.once(&cx, work).await.unwrap();

    let redelivery = Context::test().with_id("same");
    inbox.once(&redelivery, async |_| Err("it ran again".into())).await.unwrap();
    assert_eq!(get_published_notes(&redelivery), [1]);
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "polls", name = "poll")]
struct Poll {
    #[message(id)]
    id: u32,
    remaining_count: u32,
}

#[derive(Handler)]
#[handler(message = Poll, group = "pollers")]
struct Poller {
    inbox: Inbox,
    run_count: Arc<AtomicU32>,
}

impl Handle<Poll> for Poller {
    async fn handle(&self, poll: Poll, cx: &Context) -> Outcome {
        let work = async |_: &mut PgConnection| {
            self.run_count.fetch_add(1, Ordering::Relaxed);
            if let Some(remaining_count) = poll.remaining_count.checked_sub(1) {
                cx.publish(&Poll { remaining_count, ..poll }).delay(Duration::from_millis(10));
            }
            Ok(())
        };
        self.inbox.once(cx, work).await
    }
}

#[tokio::test]
async fn delayed_successor_with_same_id_is_not_a_duplicate() {
    let fixture = Fixture::start().await;
    fixture.client.publish(&Poll { id: 7, remaining_count: 2 }).await.unwrap();
    let run_count = Arc::new(AtomicU32::new(0));
    let handler = Poller { inbox: Inbox::new(&fixture.pool), run_count: run_count.clone() };
    tokio::spawn(Worker::new(&fixture.client).handler(handler).run_until(pending::<()>()));
    eventually("each poll commits", async || fixture.count_rows("ackwell_inbox").await == 3).await;
    assert_eq!(run_count.load(Ordering::Relaxed), 3);
}
