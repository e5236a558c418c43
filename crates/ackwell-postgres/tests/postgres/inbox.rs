use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ackwell::prelude::*;
use ackwell_postgres::{Inbox, Outbox};
use ackwell_testing::eventually;
use futures::future::try_join_all;
use sqlx::PgConnection;

use crate::fixture::{Fixture, Note};

async fn start_inbox() -> (Fixture, Inbox) {
    let fixture = Fixture::start().await;
    fixture.execute_sql("CREATE TABLE effects ()").await;
    let inbox = Inbox::new(&fixture.pool);
    (fixture, inbox)
}

async fn insert_effect(tx: &mut PgConnection) -> Outcome {
    sqlx::query("INSERT INTO effects DEFAULT VALUES").execute(tx).await?;
    Ok(())
}

#[derive(Handler)]
#[handler(message = Note, group = "first")]
struct FailsAfterCommit {
    inbox: Inbox,
    finished: Arc<AtomicU32>,
}

impl Handle<Note> for FailsAfterCommit {
    async fn handle(&self, note: Note, cx: &Context) -> Outcome {
        let work = async |tx: &mut PgConnection| {
            if note.0 == 1 {
                Outbox::new().publish(tx, &Note(2)).await?;
            }
            insert_effect(tx).await
        };
        self.inbox.once(cx, work).await?;
        if cx.attempt() == 1 {
            return Err("simulated lost acknowledgement".into());
        }
        self.finished.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

#[tokio::test]
async fn redelivery_is_deduplicated_per_group_and_namespace() {
    let (fixture, inbox) = start_inbox().await;
    let finished = Arc::new(AtomicU32::new(0));
    let other = Client::builder(&fixture.redis.url()).namespace("eu").connect().await.unwrap();
    for (client, group) in
        [(&fixture.client, "first"), (&fixture.client, "second"), (&other, "first")]
    {
        client.publish(&Note(1)).id("same").await.unwrap();
        let handler = FailsAfterCommit { inbox: inbox.clone(), finished: finished.clone() };
        let backoff = Backoff::fixed(Duration::from_millis(1));
        let worker = Worker::new(client).handler_with(handler, |s| s.group(group).backoff(backoff));
        tokio::spawn(worker.run_until(std::future::pending::<()>()));
    }
    eventually("each ran twice", async || finished.load(Ordering::Relaxed) == 3).await;
    assert_eq!(fixture.count_rows("effects").await, 3);
    assert_eq!(fixture.get_waiting().await[0].rows, 3);
}

#[tokio::test]
async fn concurrent_duplicates_commit_once() {
    let (fixture, inbox) = start_inbox().await;
    let cx = Context::test().with_id("a\0'b");
    try_join_all((0..6).map(|_| inbox.once(&cx, insert_effect))).await.unwrap();
    assert_eq!(fixture.count_rows("effects").await, 1);
}

#[tokio::test]
async fn failure_rolls_back_effect_and_record() {
    let ((fixture, inbox), cx) = (start_inbox().await, Context::test());
    let outcome =
        inbox.once(&cx, async |tx| insert_effect(tx).await.and(Err(Failure::permanent("no"))));
    assert!(outcome.await.unwrap_err().is_permanent());
    assert_eq!(fixture.count_rows("effects").await, 0);
    inbox.once(&cx, insert_effect).await.unwrap();
    assert_eq!(fixture.count_rows("effects").await, 1);
}

#[tokio::test]
async fn transaction_aborted_by_ignored_error_is_a_failure() {
    let (_fixture, inbox) = start_inbox().await;
    let ignore_error = async |tx: &mut PgConnection| {
        insert_effect(tx).await?;
        let _ = sqlx::query("SELECT 1 / 0").execute(tx).await;
        Ok(())
    };
    let failure = inbox.once(&Context::test(), ignore_error).await.unwrap_err();
    assert!(failure.to_string().contains("aborted"), "{failure}");
}

#[tokio::test]
async fn only_expired_records_are_pruned() {
    let (fixture, inbox) = start_inbox().await;
    let short_inbox = Inbox::new(&fixture.pool).retention(Duration::from_millis(1));
    let kept = Context::test().with_id("kept");
    inbox.once(&kept, insert_effect).await.unwrap();
    short_inbox.once(&Context::test().with_id("pruned"), insert_effect).await.unwrap();
    let is_pruned = async || {
        short_inbox.once(&kept, insert_effect).await.unwrap();
        fixture.count_rows("ackwell_inbox").await == 1
    };
    eventually("the expired record is pruned", is_pruned).await;
    assert_eq!(fixture.count_rows("effects").await, 2);
}
