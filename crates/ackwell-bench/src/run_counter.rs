//! The handler that every backend runs. It counts runs, to detect losses and duplicates.

use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::load::{KEY_COUNT, Load};
use crate::order::Order;

/// How long a worker may make no progress before its run fails.
pub const PROGRESS_TIMEOUT: Duration = Duration::from_secs(20);

pub struct RunCounter {
    load: Load,
    /// For each group, for each message.
    runs: Vec<AtomicU8>,
    /// When each message first ran, if that was asked for.
    times: Vec<OnceLock<Instant>>,
    total: AtomicUsize,
    out_of_order: AtomicBool,
    done: CancellationToken,
}

impl RunCounter {
    /// Expects each group to run each message for all its attempts.
    pub fn new(load: Load) -> Self {
        Self {
            load,
            // Written now: pages that were only mapped would look like a leak in the soak.
            runs: (0..load.delivery_count()).map(|_| AtomicU8::new(black_box(0))).collect(),
            times: Vec::new(),
            total: AtomicUsize::new(0),
            out_of_order: AtomicBool::new(false),
            done: CancellationToken::new(),
        }
    }

    pub fn with_times(load: Load) -> Self {
        Self { times: vec![OnceLock::new(); load.messages], ..Self::new(load) }
    }

    pub fn times(&self) -> impl Iterator<Item = Instant> {
        self.times.iter().filter_map(|time| time.get().copied())
    }

    fn expected(&self) -> usize {
        self.runs.len() * usize::from(self.load.attempts)
    }

    pub fn is_complete(&self) -> bool {
        self.total.load(Relaxed) >= self.expected()
    }

    /// Counts a run at once. Its future takes as long as the load says. `attempt` counts from 1.
    pub fn handle(
        &self,
        order: &Order,
        group: usize,
        attempt: u32,
    ) -> impl Future<Output = Result<(), &'static str>> + Send + use<> {
        let index = order.index();
        if let Some(time) = self.times.get(index) {
            time.get_or_init(Instant::now);
        }
        let runs = &self.runs[group * self.load.messages..];
        if self.load.is_ordered()
            && index >= KEY_COUNT
            && runs[index - KEY_COUNT].load(Relaxed) == 0
        {
            self.out_of_order.store(true, Relaxed);
        }
        runs[index].fetch_add(1, Relaxed);
        if self.total.fetch_add(1, Relaxed) + 1 == self.expected() {
            self.done.cancel();
        }
        // Boxed, so that the handlers that do not sleep have a small future.
        let handler_duration =
            self.load.handler_duration.get_duration(index).map(|time| Box::pin(sleep(time)));
        let fails = attempt < self.load.attempts.into();
        async move {
            if let Some(handler_duration) = handler_duration {
                handler_duration.await;
            }
            if fails { Err("not yet") } else { Ok(()) }
        }
    }

    /// Waits until the last expected run of the handler has begun.
    pub async fn wait_until_complete(&self) -> Result<()> {
        let mut before = 0;
        while timeout(PROGRESS_TIMEOUT, self.done.cancelled()).await.is_err() {
            let total = self.total.load(Relaxed);
            ensure!(total > before, "the handler stalled at {total} of {} runs", self.expected());
            before = total;
        }
        Ok(())
    }

    pub fn verify(&self) -> Result<()> {
        let Load { messages, attempts, .. } = self.load;
        for (position, runs) in self.runs.iter().enumerate() {
            let (index, runs) = (position % messages, runs.load(Relaxed));
            ensure!(runs == attempts, "message {index} ran {runs} times, not {attempts}");
        }
        ensure!(!self.out_of_order.load(Relaxed), "a key's messages ran out of order");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Feature;

    async fn get_verify_error(
        load: Load,
        runs: impl IntoIterator<Item = (usize, usize)>,
    ) -> String {
        let counter = RunCounter::new(load);
        for (index, group) in runs {
            counter.handle(&Order::new(index, 16), group, 1).await.unwrap();
        }
        counter.verify().unwrap_err().to_string()
    }

    #[tokio::test]
    async fn duplicate_does_not_mask_a_lost_message() {
        assert_eq!(
            get_verify_error(Load::new(2), [(0, 0); 2]).await,
            "message 0 ran 2 times, not 1"
        );
        let two_groups = Load { groups: 2, ..Load::new(1) };
        assert_eq!(get_verify_error(two_groups, [(0, 1); 2]).await, "message 0 ran 0 times, not 1");
    }

    #[tokio::test]
    async fn reordering_within_a_key_is_detected() {
        let load = Load { feature: Feature::OrderedPartitions, ..Load::new(KEY_COUNT + 1) };
        let backwards = (0..=KEY_COUNT).rev().map(|index| (index, 0));
        assert_eq!(get_verify_error(load, backwards).await, "a key's messages ran out of order");
    }

    #[tokio::test]
    async fn only_the_last_attempt_succeeds() {
        let counter = RunCounter::new(Load { attempts: 2, ..Load::new(1) });
        assert!(counter.handle(&Order::new(0, 16), 0, 1).await.is_err());
        assert!(counter.verify().is_err());
        assert!(counter.handle(&Order::new(0, 16), 0, 2).await.is_ok());
        assert!(counter.verify().is_ok());
    }
}
