//! `Failure::pause_key`.

use ackwell::inspect::WaitReason;

use super::*;

/// Returns an endpoint that tells tenant 1 to pause, until the flag is set.
fn create_throttled_endpoint(pause: Duration) -> (Endpoint, Arc<AtomicBool>) {
    let is_lifted = Arc::new(AtomicBool::new(false));
    let flag = is_lifted.clone();
    let respond = move |call: &Call| match call.tenant == 1 && !flag.load(Ordering::Relaxed) {
        true => Err(Failure::pause_key(pause, "429 Too Many Requests")),
        false => Ok(()),
    };
    (Endpoint::responding(ms(2), respond), is_lifted)
}

#[tokio::test]
async fn paused_key_starts_nothing_in_any_worker_and_spends_no_attempt() {
    let fixture = Fixture::start().await;
    let (endpoint, is_lifted) = create_throttled_endpoint(HOUR);
    let limit = |s: Settings| s.concurrency_per_key(5).max_attempts(1);
    let _workers = endpoint.start_workers(&fixture.client, 2, limit).await;
    publish_hooks(&fixture.client, 100..300, |_| 1).await;
    publish_hooks(&fixture.client, 0..100, |n| n + 2).await;
    endpoint.wait_until_succeeded(0..100).await;
    let key = wait_for_key(&fixture.client, 1, |key| key.deferred == 200).await;
    assert_eq!(key.waits_for, Some(WaitReason::HandlerPause));
    assert!(endpoint.list_calls(1).len() <= 5, "{:?}", endpoint.list_calls(1));

    is_lifted.store(true, Ordering::Relaxed);
    assert!(fixture.client.stream(STREAM).resume_key(GROUP, "1").await.unwrap());
    endpoint.wait_until_succeeded(100..300).await;
    assert!(endpoint.list_calls(1).iter().all(|call| call.attempt == 1));
}

#[tokio::test]
async fn pause_ends_by_itself_and_not_early() {
    let changes: [fn(Settings) -> Settings; 3] = [|s| s, |s| s.fair(true), |s| s.ordered(true)];
    for change in changes {
        let fixture = Fixture::start().await;
        let (endpoint, is_lifted) = create_throttled_endpoint(ms(400));
        let _workers = endpoint.start_workers(&fixture.client, 1, change).await;
        publish_hooks(&fixture.client, 0..1, |_| 1).await;
        eventually("it has been called twice", async || endpoint.list_calls(1).len() >= 2).await;
        is_lifted.store(true, Ordering::Relaxed);
        endpoint.wait_until_succeeded(0..1).await;
        let calls = endpoint.list_calls(1);
        assert!(calls[1].started_at >= calls[0].started_at + ms(400), "{calls:?}");
        assert!(calls.iter().all(|call| call.attempt == 1));
    }
}

#[tokio::test]
async fn pause_holds_in_other_workers_of_a_handler_that_declares_no_flow_control() {
    let fixture = Fixture::start().await;
    let (endpoint, _) = create_throttled_endpoint(HOUR);
    let first = endpoint.start_workers(&fixture.client, 1, |s| s).await;
    publish_hooks(&fixture.client, 100..101, |_| 1).await;
    wait_for_key(&fixture.client, 1, |key| key.deferred == 1).await;
    for worker in first {
        worker.stop().await;
    }
    let _second = endpoint.start_workers(&fixture.client, 1, |s| s).await;
    publish_hooks(&fixture.client, 101..150, |_| 1).await;
    publish_hooks(&fixture.client, 0..20, |n| n + 2).await;
    endpoint.wait_until_succeeded(0..20).await;
    wait_for_key(&fixture.client, 1, |key| key.deferred == 50).await;
    assert_eq!(endpoint.list_calls(1).len(), 1);
}

#[tokio::test]
async fn harness_advances_through_a_pause() -> anyhow::Result<()> {
    let mut harness = ackwell_testing::Harness::start().await?;
    let (endpoint, is_lifted) = create_throttled_endpoint(HOUR);
    harness.run(Worker::new(harness.client()).handler(endpoint.create_sender(0))).await?;
    publish_hooks(harness.client(), 0..1, |_| 1).await;
    harness.drain().await?;
    is_lifted.store(true, Ordering::Relaxed);
    harness.advance(HOUR / 12).await?;
    assert_eq!(endpoint.list_calls(1).len(), 1);
    harness.advance(HOUR).await?;
    assert_eq!(endpoint.lock().succeeded, [0]);
    Ok(())
}
