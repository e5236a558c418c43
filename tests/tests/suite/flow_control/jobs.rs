//! Flow control with jobs.

use super::*;

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "hooks", name = "hook.job", partitions = 2, output = u32)]
struct HookJob {
    #[message(key)]
    tenant: u32,
    #[message(id)]
    n: u32,
}

/// It sleeps first if its number is 1,000 or more.
#[derive(Handler)]
#[handler(job = HookJob, group = "crew", backoff = "20ms")]
struct JobSender(Endpoint);

impl HandleJob<HookJob> for JobSender {
    async fn handle_job(&self, HookJob { tenant, n }: HookJob, cx: &JobContext) -> Outcome<u32> {
        if n >= 1000 {
            cx.sleep("cool-off", HOUR).await?;
        }
        self.0.call(&Hook { tenant, n }, cx.attempt(), 0).await?;
        Ok(n)
    }
}

async fn publish_jobs(client: &Client, numbers: std::ops::Range<u32>, tenant: u32) {
    let jobs: Vec<_> = numbers.map(|n| HookJob { tenant, n }).collect();
    client.publish_all(&jobs).await.unwrap();
}

async fn wait_for_output(client: &Client, n: u32) -> Result<u32, JobError> {
    client.job::<HookJob>(&n.to_string()).wait_for_output(Duration::from_secs(60)).await
}

#[tokio::test]
async fn jobs_keep_to_their_limit_and_a_suspended_one_holds_no_permit() {
    let fixture = Fixture::start().await;
    let endpoint = Endpoint::new(ms(3));
    let _worker =
        fixture.start_handler(JobSender(endpoint.clone()), |s| s.concurrency_per_key(2)).await;
    publish_jobs(&fixture.client, 1000..1005, 1).await;
    publish_jobs(&fixture.client, 0..40, 1).await;
    for n in 0..40 {
        assert_eq!(wait_for_output(&fixture.client, n).await.unwrap(), n);
    }
    assert!(endpoint.get_max_key_concurrency() <= 2);
}

#[tokio::test]
async fn purge_cancels_the_jobs_that_it_deletes() {
    let fixture = Fixture::start().await;
    let endpoint = Endpoint::new(ms(0));
    let _worker = fixture.start_handler(JobSender(endpoint.clone()), |s| s.fair(true)).await;
    fixture.client.stream(STREAM).pause_key(GROUP, "1").await.unwrap();
    publish_jobs(&fixture.client, 0..100, 1).await;
    wait_for_key(&fixture.client, 1, |key| key.deferred == 100).await;
    let inspector = Inspector::new(&fixture.client);
    let (output, purged_count) =
        tokio::join!(wait_for_output(&fixture.client, 99), inspector.purge_key(STREAM, GROUP, "1"));
    assert_eq!(purged_count.unwrap(), 100);
    assert!(matches!(output, Err(JobError::Cancelled)), "{output:?}");
}

#[tokio::test]
async fn outage_fails_no_job_and_a_cancelled_job_does_not_close_the_breaker() {
    let fixture = Fixture::start().await;
    let (endpoint, is_repaired) = Endpoint::failing(|_| true);
    let breaker = CircuitBreaker::new().probe_interval(ms(10), ms(20));
    let limit = |s: Settings| s.circuit_breaker(breaker).max_attempts(1).concurrency(2);
    let _worker = fixture.start_handler(JobSender(endpoint.clone()), limit).await;
    publish_jobs(&fixture.client, 0..20, 1).await;
    let get_opening_time = async || match read_handler(&fixture.client).await.breaker {
        Some(ackwell::inspect::BreakerStatus::Open { since, .. }) => Some(since),
        _ => None,
    };
    eventually("the breaker is open", async || get_opening_time().await.is_some()).await;
    let opened_at = get_opening_time().await;
    for n in 10..20 {
        fixture.client.job::<HookJob>(&n.to_string()).cancel().await.unwrap();
    }
    eventually("the cancelled jobs are skipped", async || {
        read_group(&fixture.client).await.unfinished == 10
    })
    .await;
    assert_eq!(get_opening_time().await, opened_at);

    is_repaired.store(true, Ordering::Relaxed);
    for n in 0..10 {
        assert_eq!(wait_for_output(&fixture.client, n).await.unwrap(), n);
    }
}
