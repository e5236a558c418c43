//! An operator's key pauses, purges and overrides.

use ackwell::inspect::WaitReason;

use super::*;

/// Starts workers after the group's first, so that they have read its controls before any message.
async fn record_handler(client: &Client, endpoint: &Endpoint, change: fn(Settings) -> Settings) {
    for worker in endpoint.start_workers(client, 1, change).await {
        worker.stop().await;
    }
}

#[tokio::test]
async fn paused_key_waits_until_it_is_resumed_whatever_the_handler_declares() {
    let changes: [fn(Settings) -> Settings; 4] = [
        |s| s,
        |s| s.concurrency_per_key(2),
        |s| s.rate_per_key(Rate::per_second(500)),
        |s| s.ordered(true),
    ];
    for change in changes {
        let fixture = Fixture::start().await;
        let (endpoint, stream) = (Endpoint::new(ms(0)), fixture.client.stream(STREAM));
        record_handler(&fixture.client, &endpoint, change).await;
        assert!(stream.pause_key(GROUP, "1").await.unwrap());
        assert!(!stream.pause_key(GROUP, "1").await.unwrap());
        publish_hooks(&fixture.client, 100..200, |_| 1).await;
        publish_hooks(&fixture.client, 0..100, |n| n % 10 + 2).await;
        let _workers = endpoint.start_workers(&fixture.client, 1, change).await;
        endpoint.wait_until_succeeded(0..100).await;
        eventually("the key is deferred", async || read_group(&fixture.client).await.deferred > 0)
            .await;
        wait_for_key(&fixture.client, 1, |key| key.waits_for == Some(WaitReason::OperatorPause))
            .await;
        assert_eq!(read_group(&fixture.client).await.controls, 1);
        assert!(endpoint.list_calls(1).is_empty());

        assert!(stream.resume_key(GROUP, "1").await.unwrap());
        endpoint.wait_until_succeeded(100..200).await;
        assert!(!stream.resume_key(GROUP, "1").await.unwrap());
        let flag: Option<String> =
            fixture.redis(("HGET", "{test:hooks#1}:group:crew", "has_controls")).await;
        assert_eq!((flag, endpoint.lock().calls.len()), (None, 200));
    }
}

#[tokio::test]
async fn running_worker_comes_under_an_override_and_leaves_it() {
    let fixture = Fixture::start().await;
    let (endpoint, stream) = (Endpoint::new(ms(5)), fixture.client.stream(STREAM));
    let _workers = endpoint.start_workers(&fixture.client, 2, |s| s.concurrency(4)).await;
    stream.override_limits(GROUP, "hook", FlowLimits::new().global_concurrency(1)).await.unwrap();
    let mut next_number = 0;
    eventually("twenty messages run one at a time", async || {
        endpoint.lock().max_total_count = 0;
        let numbers = next_number..next_number + 20;
        next_number = numbers.end;
        publish_hooks(&fixture.client, numbers.clone(), |n| n).await;
        endpoint.wait_until_succeeded(numbers).await;
        endpoint.lock().max_total_count == 1
    })
    .await;

    endpoint.hold([1]);
    publish_hooks(&fixture.client, next_number..next_number + 50, |_| 1).await;
    assert!(stream.clear_limits(GROUP, "hook").await.unwrap());
    endpoint.wait_until_running(8).await;
    endpoint.release_all();
    endpoint.wait_until_succeeded(0..next_number + 50).await;
}

#[tokio::test]
async fn overrides_apply_to_waiting_messages_and_are_visible_and_removable() {
    let fixture = Fixture::start().await;
    let (endpoint, stream) = (Endpoint::new(ms(0)), fixture.client.stream(STREAM));
    endpoint.hold([1, 2]);
    let _workers = endpoint.start_workers(&fixture.client, 2, |s| s.concurrency_per_key(1)).await;
    publish_hooks(&fixture.client, 0..100, |n| n % 2 + 1).await;
    wait_for_key(&fixture.client, 1, |key| key.deferred == 49).await;

    let limit = |count| FlowLimits::new().concurrency_per_key(count);
    stream.override_limits(GROUP, "hook", limit(3)).await.unwrap();
    stream.override_key_limits(GROUP, "hook", "2", limit(7)).await.unwrap();
    endpoint.wait_until_running(10).await;
    wait_for_key(&fixture.client, 1, |key| key.in_flight == 3 && key.overrides.is_empty()).await;
    wait_for_key(&fixture.client, 2, |key| key.in_flight == 7 && key.overrides == limit(7)).await;
    let handler = read_handler(&fixture.client).await;
    assert_eq!((handler.limits, handler.overrides), (limit(1), limit(3)));

    assert!(stream.clear_key_limits(GROUP, "hook", "2").await.unwrap());
    assert!(stream.clear_limits(GROUP, "hook").await.unwrap());
    assert!(!stream.clear_limits(GROUP, "hook").await.unwrap());
    endpoint.release_all();
    endpoint.wait_until_succeeded(0..100).await;
    assert_eq!(endpoint.lock().max_counts, HashMap::from([(1, 3), (2, 7)]));
    assert_eq!(read_group(&fixture.client).await.controls, 0);
}

#[tokio::test]
async fn raised_rates_apply_to_waiting_messages() {
    let fixture = Fixture::start().await;
    let (endpoint, stream) = (Endpoint::new(ms(0)), fixture.client.stream(STREAM));
    let (slow, fast) = (Rate::new(1, HOUR), Rate::per_second(200));
    let _workers =
        endpoint.start_workers(&fixture.client, 1, |s| s.rate(slow).rate_per_key(slow)).await;
    publish_hooks(&fixture.client, 0..20, |_| 1).await;
    publish_hooks(&fixture.client, 20..40, |_| 2).await;
    eventually("one call has started", async || endpoint.lock().calls.len() == 1).await;
    stream.override_limits(GROUP, "hook", FlowLimits::new().rate(fast)).await.unwrap();
    stream
        .override_key_limits(GROUP, "hook", "1", FlowLimits::new().rate_per_key(fast))
        .await
        .unwrap();
    endpoint.wait_until_succeeded(0..20).await;
    let key =
        wait_for_key(&fixture.client, 2, |key| key.deferred == 19 && key.in_flight == 0).await;
    assert_eq!(key.waits_for, Some(WaitReason::KeyRate));
}

#[tokio::test]
async fn purge_deletes_the_deferred_messages_of_one_key() {
    let fixture = Fixture::start().await;
    let (endpoint, stream) = (Endpoint::new(ms(0)), fixture.client.stream(STREAM));
    let _workers = endpoint.start_workers(&fixture.client, 1, |s| s.fair(true)).await;
    for key in ["1", "2"] {
        stream.pause_key(GROUP, key).await.unwrap();
    }
    publish_hooks(&fixture.client, 0..10, |_| 2).await;
    publish_hooks(&fixture.client, 10..5010, |_| 1).await;
    wait_for_key(&fixture.client, 1, |key| key.deferred == 5000).await;
    assert_eq!(Inspector::new(&fixture.client).purge_key(STREAM, GROUP, "1").await.unwrap(), 5000);
    for key in ["1", "2"] {
        stream.resume_key(GROUP, key).await.unwrap();
    }
    wait_until_drained(&fixture.client).await;
    endpoint.wait_until_succeeded(0..10).await;
    assert!(endpoint.list_calls(1).is_empty());
}

#[tokio::test]
async fn invalid_controls_are_refused() {
    let fixture = Fixture::start().await;
    let (endpoint, stream) = (Endpoint::new(ms(0)), fixture.client.stream(STREAM));
    let error = stream.pause_key(GROUP, "1").await.unwrap_err();
    assert_error(&error, ErrorKind::NotFound, "start a worker of the group");
    record_handler(&fixture.client, &endpoint, |s| s.ordered(true)).await;
    let _jobs = fixture.start_worker().await;

    let (global, per_key) =
        (FlowLimits::new().global_concurrency(1), FlowLimits::new().concurrency_per_key(1));
    let error = stream.override_limits(GROUP, "hock", global).await.unwrap_err();
    assert_error(&error, ErrorKind::NotFound, r#"Its types: ["hook"]"#);
    let refusals = [
        (stream.override_limits(GROUP, "hook", FlowLimits::new()).await, "sets no limit"),
        (
            stream.override_limits(GROUP, "hook", global.global_concurrency(0)).await,
            "between 1 and",
        ),
        (stream.override_key_limits(GROUP, "hook", "1", global).await, "whole handler"),
        (
            fixture.client.stream("jobs").override_limits(GROUP, "job", per_key).await,
            "#[message(key)]",
        ),
        (stream.pause_key(GROUP, &"k".repeat(513)).await.map(drop), "512 bytes"),
        (
            Inspector::new(&fixture.client).purge_key(STREAM, GROUP, "1").await.map(drop),
            "is ordered",
        ),
    ];
    for (result, expected) in refusals {
        assert_error(&result.unwrap_err(), ErrorKind::InvalidInput, expected);
    }
}
