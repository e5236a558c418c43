//! The workers of one run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::backends::WorkerConfig;
use crate::load::Feature;
use crate::run::Run;
use crate::run_counter::RunCounter;

pub struct WorkerPool {
    run: Run,
    config: WorkerConfig,
    workers: JoinSet<Result<()>>,
}

impl WorkerPool {
    pub fn start(run: &Run, counter: impl Into<Arc<RunCounter>>) -> Self {
        let config = WorkerConfig {
            url: run.url().to_owned(),
            load: run.load,
            counter: counter.into(),
            stop: CancellationToken::new(),
        };
        let workers = (0..run.load.workers).map(|_| run.backend.consume(config.clone())).collect();
        Self { run: run.clone(), config, workers }
    }

    /// Starts workers on an empty stream, and waits until they are reading.
    pub async fn start_idle(run: &Run, counter: impl Into<Arc<RunCounter>>) -> Result<Self> {
        let mut pool = Self::start(run, counter);
        if run.backend.has_blocking_read() {
            pool.watch(run.inspector.wait_for_blocked_reader()).await?;
        }
        // Partitions are reassigned within a second after a worker joins.
        let needs_rebalance =
            run.load.feature == Feature::OrderedPartitions && run.load.workers > 1;
        sleep(Duration::from_millis(if needs_rebalance { 1500 } else { 50 })).await;
        Ok(pool)
    }

    /// Waits until every message has run, and Redis shows that all are finished.
    pub async fn wait_until_drained(&mut self) -> Result<()> {
        let (run, counter) = (self.run.clone(), self.config.counter.clone());
        self.watch(async {
            // Query Redis only at the end: polling throughout would take CPU from the backend.
            counter.wait_until_complete().await?;
            run.inspector.wait_until_acknowledged(&run.keys(), run.load.messages).await
        })
        .await
    }

    async fn watch(&mut self, wait: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            waited = wait => waited,
            Some(exit) = self.workers.join_next() => {
                exit??;
                bail!("a worker stopped before shutdown was requested");
            }
        }
    }

    /// Stops the workers, and then checks their work, so that a late duplicate counts too.
    pub async fn stop_and_verify(mut self) -> Result<()> {
        self.config.stop.cancel();
        while let Some(exit) = self.workers.join_next().await {
            exit??;
        }
        self.config.counter.verify()?;
        self.run.inspector.verify_drained(&self.run.keys()).await
    }
}
