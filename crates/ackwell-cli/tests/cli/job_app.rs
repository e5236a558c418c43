//! Jobs for the command to inspect.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ackwell::inspect::Inspector;
use ackwell::prelude::*;
use ackwell::{HandleJob, JobContext, JobState};
use ackwell_testing::eventually;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::app::Running;
use crate::fixture::{CONTROL_CODES, Fixture};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Behavior {
    Succeed,
    FailOnce,
    /// Permanently, until the handler `is_repaired`.
    Fail,
    RunUntilCancelled,
    WaitForSignal,
    RunChildren,
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "exports", name = "export", output = String, partitions = 3)]
#[message(unique = "until_finished")]
pub struct Export {
    #[message(id)]
    pub id: String,
    pub behavior: Behavior,
}

/// It waits for a signal, unless its index is 0.
#[derive(Message, Serialize, Deserialize)]
#[message(stream = "rows", name = "row", output = ())]
pub struct Row {
    pub index: u32,
}

#[derive(Serialize, Deserialize)]
struct Payment {
    cents: u64,
    notes: Vec<String>,
}

#[derive(Clone, Default, Handler)]
#[handler(job = Export, group = "exporters", backoff = "1h", timeout = "1h")]
pub struct Exporter {
    pub is_repaired: Arc<AtomicBool>,
}

impl HandleJob<Export> for Exporter {
    async fn handle_job(&self, job: Export, cx: &JobContext) -> Outcome<String> {
        match job.behavior {
            Behavior::FailOnce if cx.attempt() == 1 => Err(format!("disk full{CONTROL_CODES}"))?,
            Behavior::Fail if !self.is_repaired.load(SeqCst) => {
                Err(Failure::permanent(format!("bad query\n{CONTROL_CODES}")))
            }
            Behavior::RunUntilCancelled => {
                cx.set_progress(40, 1000);
                cx.cancelled().await;
                Err("cancelled")?
            }
            Behavior::WaitForSignal => {
                let _: u32 = cx.run_step("reserve", async { Ok(7) }).await?;
                let payment: Option<Payment> = cx.wait_for_signal("payment", DAY).await?;
                let payment = payment.ok_or("no payment")?;
                Ok(format!("{} {:?}", payment.cents, payment.notes))
            }
            Behavior::RunChildren => {
                let children = cx.run_children("rows", (0..3).map(|index| Row { index })).await?;
                Ok(format!("{} cancelled", children.cancelled_count()))
            }
            _ => Ok(format!("/{}.csv", job.id)),
        }
    }
}

#[derive(Handler)]
#[handler(job = Row, group = "writers")]
pub struct RowWriter;

impl HandleJob<Row> for RowWriter {
    async fn handle_job(&self, row: Row, cx: &JobContext) -> Outcome {
        if row.index > 0 {
            let _: Option<bool> = cx.wait_for_signal("approval", DAY).await?;
        }
        Ok(())
    }
}

impl Fixture {
    pub fn start_job_worker(&self, handler: impl Handler) -> Running {
        Running::start(Worker::new(&self.client).handler(handler))
    }

    pub async fn publish_export(&self, id: &str, behavior: Behavior) {
        self.client.publish(&Export { id: id.into(), behavior }).await.unwrap();
    }

    pub async fn wait_for_job(&self, id: &str, state: JobState) {
        let job = self.client.job::<Export>(id);
        eventually(&format!("the job {id} to be {state}"), async || {
            job.get_status().await.unwrap().is_some_and(|status| status.state() == state)
        })
        .await;
    }

    /// Waits until the job `id` is suspended on three children, of which one has succeeded.
    pub async fn wait_for_children(&self, id: &str) {
        self.wait_for_job(id, JobState::Suspended).await;
        let (job, inspector) = (self.client.job::<Export>(id), Inspector::new(&self.client));
        eventually("one child to succeed and two to be suspended", async || {
            let rows = inspector.status("rows").await;
            job.get_status().await.unwrap().unwrap().progress() == Some((1, 3))
                && rows.is_ok_and(|rows| rows.groups.iter().any(|group| group.suspended == 2))
        })
        .await;
    }

    pub async fn wait_for_export(&self, id: &str) -> String {
        self.client.job::<Export>(id).wait_for_output(Duration::from_secs(60)).await.unwrap()
    }

    /// Returns the output of `job show --json`.
    pub async fn show_export(&self, id: &str) -> Value {
        self.run(&format!("job show exports {id} --json")).await.json().remove(0)
    }

    /// Returns the sorted ids that `job list` prints with these arguments.
    pub async fn list_job_ids(&self, arguments: &str) -> Vec<String> {
        let output = self.run(&format!("job list {arguments} --json")).await;
        let mut ids = output.get_field_values("/id");
        ids.sort();
        ids
    }
}
