use std::time::Duration;

use ackwell_store::format::StreamKeys;
use tokio::sync::watch;

/// Tells any number of services that something has changed. Clones share their receivers.
#[derive(Clone, Debug, Default)]
pub struct Signal(watch::Sender<()>);

impl Signal {
    /// Wakes each receiver, now or at its next wait.
    pub fn send(&self) {
        self.0.send_replace(());
    }

    /// Returns a receiver of what is sent from now on.
    pub fn subscribe(&self) -> SignalReceiver {
        SignalReceiver { receiver: self.0.subscribe(), _sender: self.clone() }
    }
}

/// One service's side of a `Signal`.
#[derive(Debug)]
pub struct SignalReceiver {
    receiver: watch::Receiver<()>,
    /// Keeps the channel open, so that a wait never ends without a signal.
    _sender: Signal,
}

impl SignalReceiver {
    /// Completes once a signal has been sent since the last wait completed.
    pub async fn wait(&mut self) {
        let _ = self.receiver.changed().await;
    }

    /// Returns whether a wait would complete at once, and counts as that wait.
    pub fn take_signal(&mut self) -> bool {
        self.receiver.borrow_and_update().has_changed()
    }
}

/// What tells the services of one group in one partition that they have work. With these, an idle
/// partition needs no frequent polling.
#[derive(Clone, Debug, Default)]
pub struct PartitionSignals {
    /// Entries were read here, or a consumer that may hold some has gone silent.
    pub activity: Signal,
    /// The partition's `wake` stream has a new entry.
    pub wake: Signal,
    /// The group's outbox has follow-ups.
    pub outbox: Signal,
    /// The partition's job outbox has commands.
    pub job_commands: Signal,
}

/// Returns how long a service of `partition` may go with no signal. The first partition is polled
/// at `interval`, and all the others together at half that rate.
pub fn get_idle_interval(interval: Duration, partition: &StreamKeys) -> Duration {
    if partition.index() == 0 {
        return interval;
    }
    // The jitter spreads the partitions over time.
    interval.mul_f64(f64::from(partition.partitions()) * (1.5 + fastrand::f64()))
}
