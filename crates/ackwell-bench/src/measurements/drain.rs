//! Consuming. The clock stops when Redis shows that all is finished, before the workers shut down.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::publish;
use crate::load::Load;
use crate::run::Run;
use crate::run_counter::RunCounter;
use crate::subprocess;
use crate::worker_pool::WorkerPool;

/// The rates of publishing a backlog, and then of draining it.
pub async fn measure_publish_and_drain(run: Run) -> Result<[f64; 2]> {
    let [published] = publish::measure_rate(run.clone()).await?;
    if let Some(delay) = run.load.delay {
        // Timers are rounded up to a millisecond.
        sleep(delay + Duration::from_millis(2)).await;
    }
    Ok([published, drain_stored(&run).await?])
}

pub async fn measure_backlog(run: Run) -> Result<[f64; 1]> {
    let [_, drained] = measure_publish_and_drain(run).await?;
    Ok([drained])
}

/// As [`measure_backlog`], with the worker in a subprocess.
pub async fn measure_in_subprocess(run: Run) -> Result<[f64; 1]> {
    publish::measure_rate(run.clone()).await?;
    Ok([subprocess::drain(&run).await?.rate])
}

/// Drains the stored messages, and returns deliveries per second, including the workers' startup.
pub async fn drain_stored(run: &Run) -> Result<f64> {
    let counter = RunCounter::new(run.load);
    let drain = async {
        let mut pool = WorkerPool::start(run, counter);
        pool.wait_until_drained().await.map(|()| pool)
    };
    let (pool, seconds) = run.measure_time(drain).await?;
    pool.stop_and_verify().await?;
    Ok(run.load.delivery_count() as f64 / seconds)
}

/// Publishes to workers that are waiting.
pub async fn measure_concurrent(run: Run) -> Result<[f64; 1]> {
    let mut pool = WorkerPool::start_idle(&run, RunCounter::new(run.load)).await?;
    let publish = publish::prepare(&run).await?;
    let rate = run
        .measure_rate(async { tokio::try_join!(publish, pool.wait_until_drained()).map(drop) })
        .await?;
    pool.stop_and_verify().await?;
    Ok([rate])
}

/// Returns the drain time divided by the ideal time, in which no worker has unused concurrency.
pub async fn measure_time_over_ideal(run: Run) -> Result<[f64; 1]> {
    let Load { messages, handler_duration, workers, concurrency, .. } = run.load;
    let work: Duration =
        (0..messages).filter_map(|index| handler_duration.get_duration(index)).sum();
    let ideal = work.as_secs_f64() / (workers * concurrency.unwrap_or(1)) as f64;
    let [rate] = measure_backlog(run).await?;
    Ok([messages as f64 / rate / ideal])
}
