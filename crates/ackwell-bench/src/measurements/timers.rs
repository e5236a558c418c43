//! What timers cost while they wait.

use std::time::Duration;

use ackwell::Client;
use anyhow::{Result, ensure};

use super::publish;
use crate::backends::Plain;
use crate::load::Load;
use crate::order::Order;
use crate::run::Run;
use crate::run_counter::RunCounter;
use crate::worker_pool::WorkerPool;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Longer than the period of each of a worker's loops.
const IDLE_DURATION: Duration = Duration::from_secs(4);

/// Seconds for one schedule and for one cancel, among the load's waiting timers.
pub async fn measure_schedule_and_cancel(run: Run) -> Result<[f64; 2]> {
    let Load { messages, waiting, .. } = run.load;
    if run.is_fresh {
        publish::measure_rate(run.with_load(Load { delay: Some(DAY), ..Load::new(waiting) }))
            .await?;
    }
    let (client, timers) = (Client::connect(run.url()).await?, run.keys().timers);
    let (mut scheduling, mut cancelling) = (0.0, 0.0);
    // In chunks, so that the number of waiting timers stays nearly constant.
    for step in Order::many(&run.load).chunks(100) {
        let schedule = async {
            for order in step {
                let id = order.index().to_string();
                client.publish(&Plain(order.clone())).id(id).delay(DAY).await?;
            }
            Ok(())
        };
        scheduling += run.measure_time(schedule).await?.1;
        run.inspector.verify_count(&timers, waiting + step.len()).await?;
        let cancel = async {
            for order in step {
                let id = order.index().to_string();
                ensure!(client.cancel::<Plain>(&id).await?, "timer {id} was not waiting");
            }
            Ok(())
        };
        cancelling += run.measure_time(cancel).await?.1;
    }
    run.inspector.verify_count(&timers, waiting).await?;
    Ok([scheduling, cancelling].map(|seconds| seconds / messages as f64))
}

/// The commands that an idle worker sends in a second.
pub async fn measure_idle_commands(run: Run) -> Result<[f64; 1]> {
    let mut pool = WorkerPool::start_idle(&run, RunCounter::new(run.load)).await?;
    let command_rate = run.measure_command_rate(IDLE_DURATION).await?;

    // A crashed worker would also send nothing.
    publish::prepare(&run).await?.await?;
    pool.wait_until_drained().await?;
    pool.stop_and_verify().await?;
    Ok([command_rate])
}
