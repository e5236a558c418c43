//! A worker for tests to kill and freeze.

use ackwell::prelude::*;
use ackwell_tests::{ChildSettings, EventLog, Jobs, NAMESPACE, TenantJobs};

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let args: ChildSettings = serde_json::from_str(&std::env::args().nth(1).unwrap_or_default())?;
    let logs = tracing_subscriber::fmt().json().with_env_filter(&args.log_level);
    logs.with_writer(std::io::stderr).init();

    let client = Client::builder(&args.url).namespace(NAMESPACE).connect().await?;
    let jobs = Jobs { event_log: EventLog::open(&args.directory), worker: args.name };
    let change = |settings: Settings| {
        let settings = settings.concurrency(args.concurrency).max_attempts(args.max_attempts);
        let settings = args.once.into_iter().fold(settings, Settings::once);
        settings.lease(args.lease).timeout(args.timeout).ordered(args.is_ordered)
    };
    let worker = match args.is_ordered {
        true => Worker::new(&client).handler_with(TenantJobs(jobs), change),
        false => Worker::new(&client).handler_with(jobs, change),
    };
    Ok(worker.shutdown_deadline(args.shutdown_deadline).run_until_signal().await?)
}
