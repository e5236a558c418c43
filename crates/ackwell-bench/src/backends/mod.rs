//! The queues under test. To add one, write its file and list it in [`BACKENDS`] and its rows.

mod ackwell;
mod apalis;
mod bare;
mod bullmq;
mod bullmq_official;
mod chasquimq;
mod sea_streamer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

#[cfg(feature = "current-api")]
pub use self::ackwell::OrderJob;
pub use self::ackwell::{Ackwell, Plain};
pub use self::apalis::Apalis;
pub use self::bare::Bare;
pub use self::bullmq::BullMq;
pub use self::bullmq_official::BullMqOfficial;
pub use self::chasquimq::Chasquimq;
pub use self::sea_streamer::SeaStreamer;
use crate::load::Load;
use crate::order::Order;
use crate::run_counter::RunCounter;

pub static BACKENDS: &[&dyn Backend] =
    &[&Ackwell, &SeaStreamer, &Chasquimq::TUNED, &BullMq, &BullMqOfficial, &Apalis, &Bare];

pub const STREAM: &str = "orders";
/// The stream of the jobs that have children.
pub const PARENT_STREAM: &str = "parents";
pub const TYPE: &str = "order.placed";
pub const GROUP: &str = "billing";

/// The shortest wait that still sends a retry through every backend's timer.
const BACKOFF: Duration = Duration::from_millis(1);

#[async_trait]
pub trait Backend: Sync {
    /// For `--backends` and the report.
    fn name(&self) -> &'static str;

    /// Its package and version, for the report.
    fn version(&self) -> String {
        get_locked_version(self.name())
    }

    /// Its non-default settings, for the report.
    fn settings(&self) -> String;

    fn keys(&self, load: &Load) -> Keys;

    async fn connect_publisher(&self, _url: &str, _load: Load) -> Result<Arc<dyn Publisher>> {
        bail!("{} does not publish from this process", self.name())
    }

    async fn connect_job_client(&self, _url: &str, _load: Load) -> Result<Arc<dyn JobClient>> {
        bail!("{} does not store outputs", self.name())
    }

    /// Whether an idle worker blocks on a command, and does not poll.
    fn has_blocking_read(&self) -> bool {
        true
    }

    /// Runs one worker, for all streams and groups of the load.
    async fn consume(&self, _config: WorkerConfig) -> Result<()> {
        bail!("{} has no worker in this process", self.name())
    }
}

/// A worker passes each order to `counter`, and acknowledges or retries it by the result, until
/// `stop`.
#[derive(Clone)]
pub struct WorkerConfig {
    pub url: String,
    pub load: Load,
    pub counter: Arc<RunCounter>,
    pub stop: CancellationToken,
}

/// Both methods return once Redis has confirmed. They own their orders, so that a backend which
/// needs ownership pays for no copy.
#[async_trait]
pub trait Publisher: Send + Sync {
    async fn publish(&self, order: Order) -> Result<()>;

    async fn publish_all(&self, orders: Vec<Order>) -> Result<()>;
}

/// Publishes orders as jobs, whose output is [`Order::compute_output`].
#[async_trait]
pub trait JobClient: Send + Sync {
    /// Returns their ids, in order, once Redis has confirmed.
    async fn publish_jobs(&self, orders: Vec<Order>) -> Result<Vec<String>>;

    /// If the job has not finished, a backend may wait for it or fail.
    async fn read_output(&self, id: &str) -> Result<u64>;

    /// Publishes a job, and waits for its output.
    async fn request(&self, _order: Order) -> Result<u64> {
        bail!("this backend cannot wait for an output")
    }

    /// Runs a job with a child for each of the load's orders, and returns the sum of their outputs.
    async fn run_parent(&self) -> Result<u64> {
        bail!("this backend has no child jobs")
    }
}

/// Where in Redis a backend keeps messages.
#[derive(Default)]
pub struct Keys {
    /// Where a publish with no delay puts them.
    pub ready: Vec<String>,
    /// Where they wait until they are due.
    pub timers: Vec<String>,
    /// The streams that its groups read.
    pub lanes: Vec<String>,
    /// Where a backend without consumer groups keeps them until they are acknowledged.
    pub in_flight: Vec<String>,
    /// Each of these gets a follow-up for each message.
    pub follow_up_streams: Vec<String>,
    /// What must be empty in the end, such as the dead letters.
    pub expected_empty: Vec<String>,
}

pub fn streams(load: &Load) -> Vec<String> {
    match load.streams {
        1 => vec![STREAM.to_owned()],
        count => (0..count).map(|index| format!("{STREAM}-{index:03}")).collect(),
    }
}

fn groups(load: &Load) -> Vec<String> {
    match load.groups {
        1 => vec![GROUP.to_owned()],
        count => (0..count).map(|index| format!("{GROUP}-{index}")).collect(),
    }
}

/// From the lock file, so that the report cannot drift from what was built.
fn get_locked_version(package: &str) -> String {
    let name = format!("name = \"{package}\"");
    let mut lines = include_str!("../../Cargo.lock").lines().skip_while(|line| *line != name);
    let version = lines.nth(1).and_then(|line| line.split('"').nth(1));
    format!("`{package}` {}", version.unwrap_or_default())
}
