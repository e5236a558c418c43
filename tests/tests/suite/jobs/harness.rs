//! The harness skips jobs' waits.

use ackwell_testing::Harness;

use super::*;

#[tokio::test]
async fn harness_skips_a_debounce_a_sleep_a_backoff_and_a_retention() {
    let mut harness = Harness::start().await.unwrap();
    let client = harness.client().clone();
    let runner = create_runner!([] |job: Export, cx| {
        cx.sleep("day", 24 * HOUR).await?;
        if cx.attempt() == 1 {
            return Err(Failure::retry_after(HOUR, "busy"));
        }
        let signal: Option<()> = cx.wait_for_signal("year", 365 * 24 * HOUR).await?;
        Ok(format!("{} {signal:?}", job.text))
    });
    harness.run(Worker::new(&client).handler(runner)).await.unwrap();
    client.publish(&Export::new(1)).debounce(HOUR).await.unwrap();
    let job = client.job::<Export>(1);
    for (hour_count, expected) in
        [(24, JobState::Suspended), (1, JobState::Retrying), (1, JobState::Suspended)]
    {
        harness.advance(hour_count * HOUR + ms(50)).await.unwrap();
        assert_eq!(get_status(&job).await.state(), expected);
    }
    assert_eq!(harness.wait_for_job(&job).await.unwrap(), "first None");
    harness.advance(24 * HOUR).await.unwrap();
    assert_eq!(job.get_status().await.unwrap(), None);
}

#[tokio::test]
async fn wait_for_a_job_that_can_never_end_fails_at_once() {
    #[derive(Message, Serialize, Deserialize)]
    #[message(stream = "unserved", name = "unserved", output = ())]
    struct Unserved;

    let mut harness = Harness::start().await.unwrap();
    let client = harness.client().clone();
    let runner = create_runner!([] |job: Export, cx| cx.run_children("children", [Unserved]).await.map(|_| job.text));
    harness.run(Worker::new(&client).handler(runner)).await.unwrap();
    client.publish(&Export::new(1)).await.unwrap();
    let error = harness.wait_for_job(&client.job::<Export>(1)).await.unwrap_err();
    assert!(error.to_string().contains("is suspended, and no worker has anything due"), "{error}");
}
