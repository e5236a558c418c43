use std::collections::HashMap;
use std::time::Duration;

use ackwell::{Client, JobError};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, sleep};

use super::WorkflowEventKind::{Published, SignalSent, WaitEnded};
use super::handlers::SIGNAL_TIMEOUT;
use super::{Workflow, WorkflowEvent, WorkflowResult};
use crate::MessageId;
use crate::event_log::EventLog;

/// A producer publishes one workflow for this many messages.
const MESSAGES_PER_WORKFLOW: u32 = 100;
/// It has at most this many seconds' worth of unfinished workflows.
const UNFINISHED_SECONDS: u32 = 2;
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

/// Publishes workflows, and signals, cancels and waits for them, until it is killed.
pub(crate) async fn run_workflow_producer(
    client: Client,
    event_log: EventLog,
    producer: u32,
    rate: u32,
) {
    let mut ticks = tokio::time::interval(Duration::from_secs(1) * MESSAGES_PER_WORKFLOW / rate);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // With no bound, a host that stalls would get ever more work.
    let max_unfinished_count = (UNFINISHED_SECONDS * rate / MESSAGES_PER_WORKFLOW).max(1) as usize;
    let mut unfinished = JoinSet::new();
    for number in 0..u32::MAX {
        ticks.tick().await;
        if unfinished.len() >= max_unfinished_count {
            unfinished.join_next().await;
        }
        let (client, event_log) = (client.clone(), event_log.clone());
        unfinished.spawn(async move {
            if let Err(error) = run_workflow(&client, &event_log, MessageId(producer, number)).await
            {
                eprintln!("{error:?}");
            }
        });
    }
}

async fn run_workflow(client: &Client, event_log: &EventLog, id: MessageId) -> anyhow::Result<()> {
    client.publish(&Workflow(id)).id(id.format_job_id()).await?;
    event_log.record_workflow(id, Published)?;
    let job = client.job::<Workflow>(id.format_job_id());
    let control = async {
        sleep(SIGNAL_TIMEOUT.mul_f64(1.5 * fastrand::f64())).await;
        event_log.record_workflow(id, SignalSent(job.send_signal("signal", &()).await?))?;
        if id.is_cancelled() {
            job.cancel().await?;
        }
        anyhow::Ok(())
    };
    let (result, controlled) = tokio::join!(wait_for_result(client, id, WAIT_TIMEOUT), control);
    event_log.record_workflow(id, WaitEnded(result))?;
    controlled
}

async fn wait_for_result(client: &Client, id: MessageId, timeout: Duration) -> WorkflowResult {
    match client.job::<Workflow>(id.format_job_id()).wait_for_output(timeout).await {
        Ok(output) => WorkflowResult::Succeeded(output),
        Err(JobError::Cancelled) => WorkflowResult::Cancelled,
        Err(error) => WorkflowResult::Failed(error.to_string()),
    }
}

/// Waits for each confirmed workflow to end, and returns what its record says.
pub(crate) async fn read_results(
    client: &Client,
    events: &[WorkflowEvent],
) -> HashMap<MessageId, WorkflowResult> {
    let (mut results, mut timeout) = (HashMap::new(), WAIT_TIMEOUT);
    for event in events.iter().filter(|event| event.kind == Published) {
        let result = wait_for_result(client, event.id, timeout).await;
        if matches!(result, WorkflowResult::Failed(_)) {
            // The others have had as long to end.
            timeout = Duration::from_secs(1);
        }
        results.insert(event.id, result);
    }
    results
}
