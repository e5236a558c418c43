//! BullMQ, in a Node process that keeps its own time, so that starting Node is not counted.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::timeout;

use super::{Backend, Keys, STREAM};
use crate::load::Load;
use crate::measurements::{memory, publish};
use crate::run::Run;
use crate::run_counter::PROGRESS_TIMEOUT;
use crate::subprocess::read_output;

const BULK: usize = 1000;
const BULKS_IN_FLIGHT: usize = 4;
const CONCURRENCY: usize = 256;

pub struct BullMq;

impl Backend for BullMq {
    fn name(&self) -> &'static str {
        "bullmq"
    }

    fn version(&self) -> String {
        let package: Value =
            serde_json::from_str(include_str!("../../bullmq/package.json")).unwrap_or_default();
        let version = |name| package["dependencies"][name].as_str().unwrap_or_default();
        format!("`bullmq` {} on `ioredis` {}", version("bullmq"), version("ioredis"))
    }

    fn settings(&self) -> String {
        format!(
            "`concurrency` {CONCURRENCY}, finished jobs removed, no events kept; to publish many, \
             {BULKS_IN_FLIGHT} `addBulk` calls of {BULK} in flight. Its messages are as many bytes \
             of JSON"
        )
    }

    fn keys(&self, _: &Load) -> Keys {
        let key = |part| format!("bull:{STREAM}:{part}");
        let expected_empty = ["wait", "active", "delayed", "failed"].map(key).into();
        Keys { ready: vec![key("wait")], expected_empty, ..Keys::default() }
    }
}

impl BullMq {
    pub async fn measure_publish(run: Run) -> Result<[f64; 1]> {
        let rate = run_node(&run, "publish").await?;
        publish::verify_stored(&run).await?;
        Ok([rate])
    }

    pub async fn measure_drain(run: Run) -> Result<[f64; 1]> {
        Self::measure_publish(run.clone()).await?;
        let rate = run_node(&run, "drain").await?;
        run.inspector.verify_drained(&run.keys()).await?;
        Ok([rate])
    }

    pub async fn measure_redis(run: Run) -> Result<[f64; 1]> {
        Ok([memory::measure_growth(&run, Self::measure_publish(run.clone())).await?])
    }
}

/// Messages a second.
async fn run_node(run: &Run, work: &str) -> Result<f64> {
    let Load { messages, bytes, tasks, .. } = run.load;
    let task = json!({
        "work": work, "url": run.url(), "queue": STREAM,
        "messages": messages, "bytes": bytes, "tasks": tasks,
        "bulk": BULK, "bulksInFlight": BULKS_IN_FLIGHT, "concurrency": CONCURRENCY,
    });
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/bullmq/main.js")).arg(task.to_string());
    // A lost job would make it wait forever.
    let limit = PROGRESS_TIMEOUT * (1 + messages / 20_000) as u32;
    let stdout =
        timeout(limit, read_output(&mut node)).await.context("BullMQ did not finish")??;
    Ok(messages as f64 / stdout.trim().parse::<f64>()?)
}
