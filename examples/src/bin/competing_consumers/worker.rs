//! The application: a message, its handler, and a process that runs it.

use std::io::{self, Write};
use std::time::Duration;

use ackwell::prelude::*;
use serde::{Deserialize, Serialize};

use crate::event_log::Event;

pub const GROUP: &str = "counters";
/// Short, so that the takeover comes soon. The default is 15 s.
pub const LEASE: Duration = Duration::from_secs(2);
/// Slows the work, so that the progress is visible.
const WORK_DURATION: Duration = Duration::from_millis(350);

/// Requests the number of primes in `from..to`.
#[derive(Message, Serialize, Deserialize)]
#[message(stream = "ranges", name = "primes.count")]
pub struct CountPrimes {
    pub from: u32,
    pub to: u32,
}

#[derive(Handler)]
#[handler(message = CountPrimes, group = "counters", concurrency = 2)]
struct Counter {
    name: String,
}

impl Handle<CountPrimes> for Counter {
    async fn handle(&self, CountPrimes { from, to }: CountPrimes, _: &Context) -> Outcome {
        if from > to {
            return Err(Failure::permanent(format!("the range {from}..{to} runs backwards")));
        }
        self.append_event(from, None)?;
        let count = move || (from..to).filter(|&number| is_prime(number)).count();
        let (primes, ()) =
            tokio::join!(tokio::task::spawn_blocking(count), tokio::time::sleep(WORK_DURATION));
        self.append_event(from, Some(primes?))
    }
}

impl Counter {
    fn append_event(&self, from: u32, primes: Option<usize>) -> Outcome {
        let line = serde_json::to_string(&Event { worker: self.name.clone(), from, primes })?;
        // One write, so that the lines of different workers do not interleave.
        Ok(io::stdout().write_all((line + "\n").as_bytes())?)
    }
}

fn is_prime(number: u32) -> bool {
    number > 1 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

pub async fn run(name: &str, url: &str) -> ackwell::Result<()> {
    let client = Client::connect(url).await?;
    let counter = Counter { name: name.to_owned() };
    let worker = Worker::new(&client).handler_with(counter, |settings| settings.lease(LEASE));
    worker.run_until_signal().await
}
