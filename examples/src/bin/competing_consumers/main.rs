//! Three worker processes count the primes below a million. One is killed while it works, and one
//! message always fails. The total is still correct.
//!
//! `worker.rs` is what an application would write. The rest injects the faults and checks the
//! result.

mod demo;
mod event_log;
mod worker;

use anyhow::{Result, bail};

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    match args.iter().map(|arg| arg.to_str()).collect::<Vec<_>>()[..] {
        [] => demo::run().await,
        [Some("worker"), Some(name), Some(url)] => Ok(worker::run(name, url).await?),
        _ => bail!("usage: competing_consumers [worker NAME URL]"),
    }
}
