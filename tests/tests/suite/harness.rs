//! `Harness` advances time, so that tests of long delays run in milliseconds.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use ackwell_testing::Harness;
use anyhow::Result;

use crate::prelude::*;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(stream = "notes", name = "note", partitions = 2)]
struct Note {
    #[message(key)]
    key: u32,
    text: String,
}

#[derive(Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(stream = "echoes", name = "echo")]
struct Echo(String);

fn build_note(text: &str) -> Note {
    Note { key: 1, text: text.into() }
}

/// Each run's text, and its age to the nearest minute.
type RunLog = Arc<Mutex<Vec<(String, u64)>>>;

#[derive(Handler)]
#[handler(message = Note, group = "readers", backoff = "10m", max_attempts = 3)]
struct Reader(RunLog);

impl Handle<Note> for Reader {
    async fn handle(&self, Note { text, .. }: Note, cx: &Context) -> Outcome {
        self.0.lock().unwrap().push((text.clone(), (cx.age() + MINUTE / 2).as_secs() / 60));
        cx.publish(&Echo(text.clone()));
        if text == "bad" { Err("unreadable".into()) } else { Ok(()) }
    }
}

async fn start_reader(harness: &mut Harness, change: fn(Settings) -> Settings) -> Result<RunLog> {
    let run_log = RunLog::default();
    harness
        .run(Worker::new(harness.client()).handler_with(Reader(run_log.clone()), change))
        .await?;
    Ok(run_log)
}

fn drain_runs(run_log: &RunLog) -> Vec<String> {
    run_log.lock().unwrap().drain(..).map(|(text, age)| format!("{text} at {age}")).collect()
}

#[tokio::test]
async fn delayed_message_runs_once_time_has_advanced_past_its_delay() -> Result<()> {
    let mut harness = Harness::start().await?;
    let run_log = start_reader(&mut harness, |settings| settings).await?;
    harness.client().publish(&build_note("late")).delay(30 * MINUTE).await?;
    harness.client().publish(&build_note("now")).await?;
    assert_eq!(harness.published::<Note>().await?, [build_note("now"), build_note("late")]);

    harness.advance(29 * MINUTE).await?;
    assert_eq!(drain_runs(&run_log), ["now at 0"]);
    harness.advance(MINUTE).await?;
    assert_eq!(drain_runs(&run_log), ["late at 30"]);
    assert_eq!(harness.published::<Echo>().await?, [Echo("now".into()), Echo("late".into())]);
    Ok(())
}

#[tokio::test]
async fn one_advance_runs_retries_and_ticks_in_chronological_order() -> Result<()> {
    let mut harness = Harness::start().await?;
    let run_log = start_reader(&mut harness, |settings| settings).await?;
    harness
        .client()
        .schedule("periodic", Schedule::every(15 * MINUTE)?, &build_note("tick"))
        .await?;
    harness.client().publish(&build_note("bad")).await?;
    harness.advance(31 * MINUTE).await?;
    assert_eq!(
        drain_runs(&run_log),
        ["bad at 0", "bad at 10", "tick at 0", "bad at 20", "tick at 0"]
    );
    let [letter] = harness.dead_letters("notes", "readers").await?.try_into().unwrap();
    assert_eq!((letter.error(), letter.attempts()), ("unreadable", 3));
    Ok(())
}

#[tokio::test]
async fn ordered_key_is_blocked_until_its_backoff_elapses() -> Result<()> {
    let mut harness = Harness::start().await?;
    let run_log =
        start_reader(&mut harness, |settings| settings.ordered(true).max_attempts(2)).await?;
    harness.client().publish_all(&[build_note("bad"), build_note("next")]).await?;
    let get_texts = || run_log.lock().unwrap().iter().map(|run| run.0.clone()).collect::<Vec<_>>();
    harness.advance(9 * MINUTE).await?;
    assert_eq!(get_texts(), ["bad"]);
    harness.advance(MINUTE).await?;
    assert_eq!(get_texts(), ["bad", "bad", "next"]);
    Ok(())
}

#[tokio::test]
async fn expiry_and_id_windows_advance_without_a_worker() -> Result<()> {
    let mut harness = Harness::start().await?;
    harness.client().publish(&build_note("stale")).expires_in(5 * MINUTE).await?;
    harness.client().publish(&build_note("kept")).id("a").await?;
    harness.advance(59 * MINUTE).await?;
    assert!(harness.client().publish(&build_note("again")).id("a").await?.is_duplicate());

    let run_log = start_reader(&mut harness, |settings| settings).await?;
    harness.advance(MINUTE).await?;
    assert!(!harness.client().publish(&build_note("again")).id("a").await?.is_duplicate());
    harness.drain().await?;
    assert_eq!(drain_runs(&run_log), ["kept at 59", "again at 0"]);
    assert_eq!(harness.dead_letters("notes", "readers").await?[0].reason(), Reason::Expired);
    Ok(())
}

#[tokio::test]
async fn worker_startup_error_is_returned() -> Result<()> {
    let error = start_reader(&mut Harness::start().await?, |settings| settings.concurrency(0))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("concurrency"), "{error}");
    Ok(())
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "notes", name = "memo", partitions = 2)]
struct Memo;

/// Counts its runs, each of which takes longer than a poll of the harness.
#[derive(Handler)]
#[handler(message = Memo, group = "readers", concurrency = 1)]
struct MemoCounter(Arc<AtomicUsize>);

impl Handle<Memo> for MemoCounter {
    async fn handle(&self, _: Memo, _: &Context) -> Outcome {
        tokio::time::sleep(ms(5)).await;
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

fn drain_texts(run_log: &RunLog) -> Vec<String> {
    run_log.lock().unwrap().drain(..).map(|(text, _)| text).collect()
}

async fn list_reasons(harness: &Harness) -> Result<Vec<Reason>> {
    Ok(harness
        .dead_letters("notes", "readers")
        .await?
        .iter()
        .map(|letter| letter.reason())
        .collect())
}

fn limit_key_rate(settings: Settings) -> Settings {
    settings.rate_per_key(Rate::new(1, 10 * MINUTE))
}

#[tokio::test]
async fn key_rate_and_age_follow_skipped_time() -> Result<()> {
    let mut harness = Harness::start().await?;
    let run_log = start_reader(&mut harness, limit_key_rate).await?;
    harness.client().publish_all(&["a", "b", "c", "d"].map(build_note)).await?;
    harness.advance(9 * MINUTE).await?;
    assert_eq!(drain_runs(&run_log), ["a at 0"]);
    harness.advance(11 * MINUTE).await?;
    assert_eq!(drain_runs(&run_log), ["b at 10", "c at 20"]);
    Ok(())
}

#[tokio::test]
async fn ordered_key_rate_follows_skipped_time() -> Result<()> {
    let mut harness = Harness::start().await?;
    let run_log =
        start_reader(&mut harness, |settings| limit_key_rate(settings).ordered(true)).await?;
    harness.client().publish_all(&["a", "b", "c", "d"].map(build_note)).await?;
    harness.advance(9 * MINUTE).await?;
    assert_eq!(drain_texts(&run_log), ["a"]);
    harness.advance(11 * MINUTE).await?;
    assert_eq!(drain_texts(&run_log), ["b", "c"]);
    Ok(())
}

#[tokio::test]
async fn shifted_ordered_backoff_ends_in_real_time() -> Result<()> {
    let mut harness = Harness::start().await?;
    let run_log = start_reader(&mut harness, |settings| settings.ordered(true)).await?;
    harness.client().publish(&build_note("bad")).await?;
    harness.advance(10 * MINUTE - ms(500)).await?;
    // The rest of the backoff passes with no shift.
    tokio::time::sleep(ms(600)).await;
    harness.drain().await?;
    assert_eq!(drain_texts(&run_log), ["bad", "bad"]);
    Ok(())
}

#[tokio::test]
async fn deferred_message_expires_in_skipped_time() -> Result<()> {
    let mut harness = Harness::start().await?;
    let run_log = start_reader(&mut harness, limit_key_rate).await?;
    harness.client().publish(&build_note("a")).await?;
    harness.client().publish(&build_note("stale")).expires_in(5 * MINUTE).await?;
    harness.client().publish(&build_note("b")).await?;
    harness.advance(10 * MINUTE).await?;
    assert_eq!(drain_runs(&run_log), ["a at 0", "b at 10"]);
    assert_eq!(list_reasons(&harness).await?, [Reason::Expired]);
    Ok(())
}

#[tokio::test]
async fn drain_waits_for_a_busy_handler_with_a_sibling() -> Result<()> {
    let mut harness = Harness::start().await?;
    let run_count = Arc::new(AtomicUsize::new(0));
    let worker = Worker::new(harness.client()).handler(Reader(RunLog::default()));
    harness.run(worker.handler(MemoCounter(run_count.clone()))).await?;
    harness.client().publish_all([&Memo; 200]).await?;
    harness.drain().await?;
    assert_eq!(run_count.load(Ordering::Relaxed), 200);
    Ok(())
}

#[tokio::test]
async fn unknown_type_is_a_dead_letter_after_a_skipped_hour() -> Result<()> {
    let changes: [fn(Settings) -> Settings; 2] =
        [|settings| settings, |settings| settings.ordered(true)];
    for change in changes {
        let mut harness = Harness::start().await?;
        start_reader(&mut harness, change).await?;
        harness.client().publish(&Memo).await?;
        harness.advance(59 * MINUTE).await?;
        assert_eq!(list_reasons(&harness).await?, []);
        harness.advance(2 * MINUTE).await?;
        assert_eq!(list_reasons(&harness).await?, [Reason::Unhandled]);
    }
    Ok(())
}

#[tokio::test]
async fn drain_waits_for_an_unknown_type_once_it_has_a_handler() -> Result<()> {
    let mut harness = Harness::start().await?;
    start_reader(&mut harness, |settings| settings).await?;
    harness.client().publish_all([&Memo; 20]).await?;
    harness.advance(30 * MINUTE).await?;

    let run_count = Arc::new(AtomicUsize::new(0));
    harness.run(Worker::new(harness.client()).handler(MemoCounter(run_count.clone()))).await?;
    harness.drain().await?;
    assert_eq!(run_count.load(Ordering::Relaxed), 20);
    Ok(())
}

#[tokio::test]
async fn type_of_a_running_worker_stays_handled_in_skipped_time() -> Result<()> {
    let mut harness = Harness::start().await?;
    start_reader(&mut harness, |settings| settings.ignore("*")).await?;
    let run_count = Arc::new(AtomicUsize::new(0));
    harness.run(Worker::new(harness.client()).handler(MemoCounter(run_count.clone()))).await?;
    harness.advance(120 * MINUTE).await?;
    harness.client().publish_all([&Memo; 100]).await?;
    harness.drain().await?;
    assert_eq!(run_count.load(Ordering::Relaxed), 100);
    Ok(())
}

#[tokio::test]
async fn type_of_a_stopped_worker_is_ignored_after_a_skipped_hour() -> Result<()> {
    let mut harness = Harness::start().await?;
    let worker = Worker::new(harness.client()).handler(MemoCounter(Arc::default()));
    let health = worker.health();
    let wait_until_ready = async move {
        while !health.ready() {
            tokio::time::sleep(ms(1)).await;
        }
    };
    worker.run_until(wait_until_ready).await?;

    start_reader(&mut harness, |settings| settings.ignore("*")).await?;
    harness.client().publish(&Memo).await?;
    harness.advance(120 * MINUTE).await?;
    assert_eq!(list_reasons(&harness).await?, []);
    Ok(())
}
