//! An application for the command to inspect.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use ackwell::inspect::{GroupStatus, Inspector};
use ackwell::prelude::*;
use ackwell_testing::eventually;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::fixture::Fixture;

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "sales", name = "sale", alias = "purchase", partitions = 4)]
pub struct Sale {
    #[message(key)]
    pub n: u32,
    pub currency: String,
}

pub fn build_sales(numbers: std::ops::Range<u32>, currency: &str) -> Vec<Sale> {
    numbers.map(|n| Sale { n, currency: currency.into() }).collect()
}

/// It succeeds for `EUR`, never finishes for `HOLD`, and fails for any other currency.
#[derive(Clone, Default, Handler)]
#[handler(message = Sale, group = "billing", max_attempts = 1, backoff = "1h")]
pub struct BillingHandler {
    pub is_failing: Arc<AtomicBool>,
    handled: Arc<Mutex<Vec<(u32, String)>>>,
}

impl Handle<Sale> for BillingHandler {
    async fn handle(&self, sale: Sale, cx: &Context) -> Outcome {
        match &*sale.currency {
            "EUR" if self.is_failing.load(SeqCst) => {
                Err(format!("charge {} timed out after {} ms", sale.n, sale.n % 900))?
            }
            "EUR" => self.handled.lock().unwrap().push((sale.n, cx.id().to_owned())),
            "HOLD" => std::future::pending().await,
            "LATER" => Err("try later")?,
            other => return Err(Failure::permanent(format!("unknown currency {other}"))),
        }
        Ok(())
    }
}

impl BillingHandler {
    /// The number and id of each success, by number.
    pub fn get_handled(&self) -> Vec<(u32, String)> {
        let mut handled = self.handled.lock().unwrap().clone();
        handled.sort();
        handled
    }

    pub fn get_handled_numbers(&self) -> Vec<u32> {
        self.get_handled().into_iter().map(|(n, _)| n).collect()
    }

    pub fn start(&self, fixture: &Fixture, change: impl FnOnce(Settings) -> Settings) -> Running {
        Running::start(Worker::new(&fixture.client).handler_with(self.clone(), change))
    }
}

pub struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<ackwell::Result<()>>,
}

impl Running {
    pub fn start(worker: Worker) -> Self {
        let (stop, stopped) = oneshot::channel();
        Self { stop, task: tokio::spawn(worker.run_until(stopped)) }
    }

    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap().unwrap();
    }
}

impl Fixture {
    /// Waits until `group` of `sales` meets `condition`.
    pub async fn wait_for_group(&self, group: &str, condition: impl Fn(&GroupStatus) -> bool) {
        let inspector = Inspector::new(&self.client);
        eventually(group, async || {
            inspector
                .status("sales")
                .await
                .is_ok_and(|status| status.group(group).is_some_and(&condition))
        })
        .await;
    }

    /// Waits until a group of `sales` has no backlog and `dead` dead letters.
    pub async fn wait_until_drained(&self, group: &str, dead: u64) {
        self.wait_for_group(group, |status| status.backlog == 0 && status.dead == dead).await;
    }

    /// Publishes one sale, and returns its id.
    pub async fn publish_sale(&self, n: u32, currency: &str) -> String {
        self.client.publish(&Sale { n, currency: currency.into() }).await.unwrap().id().to_owned()
    }
}
