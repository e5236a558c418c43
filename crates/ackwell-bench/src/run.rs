//! One run of one variant of a row.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use tokio::runtime::Runtime;
use tokio::time::sleep;

use crate::backends::{Backend, JobClient, Keys, Publisher};
use crate::deployment::Address;
use crate::inspector::Inspector;
use crate::load::{Clock, Load};

#[derive(Clone)]
pub struct Run {
    pub address: Address,
    pub backend: &'static dyn Backend,
    pub load: Load,
    pub inspector: Inspector,
    /// False if the row keeps its data, and an earlier round has left it there.
    pub is_fresh: bool,
}

impl Run {
    pub async fn new(address: Address, backend: &'static dyn Backend, load: Load) -> Result<Self> {
        let inspector = Inspector::connect(&address).await?;
        Ok(Self { address, backend, load, inspector, is_fresh: true })
    }

    pub fn with_load(&self, load: Load) -> Self {
        Self { load, ..self.clone() }
    }

    pub fn url(&self) -> &str {
        &self.address.url
    }

    pub fn keys(&self) -> Keys {
        self.backend.keys(&self.load)
    }

    pub async fn connect_publisher(&self) -> Result<Arc<dyn Publisher>> {
        self.backend.connect_publisher(self.url(), self.load).await
    }

    pub async fn connect_job_client(&self) -> Result<Arc<dyn JobClient>> {
        self.backend.connect_job_client(self.url(), self.load).await
    }

    /// Returns the output of `work`, and its duration in seconds by the load's clock.
    pub async fn measure_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, f64)> {
        let server = async || anyhow::Ok(self.inspector.cpu_seconds().await?.iter().sum::<f64>());
        let (before, start) = (server().await?, Instant::now());
        let output = work.await?;
        let seconds = match self.load.clock {
            Clock::Wall => start.elapsed().as_secs_f64(),
            Clock::Server => server().await? - before,
        };
        Ok((output, seconds))
    }

    /// Returns the commands per second that clients send during `window`.
    pub async fn measure_command_rate(&self, window: Duration) -> Result<f64> {
        let monitor = redis::Client::open(self.url())?.get_async_monitor().await?;
        let lines: Vec<String> =
            monitor.into_on_message().take_until(sleep(window)).collect().await;
        // Commands that a script calls were not sent by a client.
        let command_count = lines.iter().filter(|line| !line.contains(" lua] ")).count();
        Ok(command_count as f64 / window.as_secs_f64())
    }

    /// Returns messages per second, given that `work` processes all of the load's messages.
    pub async fn measure_rate(&self, work: impl Future<Output = Result<()>>) -> Result<f64> {
        Ok(self.load.messages as f64 / self.measure_time(work).await?.1)
    }
}

/// Runs `work` on a runtime of its own. Dropping that ends every task and connection that a
/// backend leaves behind, such as a blocked read that would take the next run's messages.
pub fn run_isolated<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let runtime = Runtime::new()?;
    // As a task: outside one, every reply would also pay for waking this thread.
    runtime.block_on(runtime.spawn(work))?
}
