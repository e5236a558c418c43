use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};

use super::{Report, SlotMap, cluster, sentinel};
use crate::redis::address::Address;
use crate::redis::endpoint::Layout;
use crate::redis::node::Role;
use crate::redis::socket::{RESPONSE_TIMEOUT, Socket};
use crate::thread::get_panic_message;
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The shortest interval between refreshes that errors request.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// When one source has not replied for this long, the next is queried as well.
const HEDGE_DELAY: Duration = Duration::from_millis(200);

/// Every node of a failed cluster reports the failure, so a refresh stops after this many.
const MAX_REPORTS: usize = 3;

/// The epoch decreases only when the deployment is rebuilt. A lower one is accepted after this long.
const EPOCH_RESET_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps the slot map up to date, from one Sentinel or cluster node at a time.
pub(super) struct Watcher {
    map: Arc<SlotMap>,
    /// The last source that had a majority.
    source: Option<Arc<Socket>>,
    peers: Vec<Address>,
    epoch: u64,
    updated_at: Instant,
}

impl Watcher {
    pub fn new(map: Arc<SlotMap>) -> Self {
        Self { map, source: None, peers: Vec::new(), epoch: 0, updated_at: Instant::now() }
    }

    pub async fn run(mut self) {
        loop {
            sleep(MIN_POLL_INTERVAL).await;
            let _ = timeout(POLL_INTERVAL, self.map.refresh_requested.notified()).await;
            // The application's tracing layer runs here, and may panic. Any state of the watcher is
            // valid for the next refresh. The panic hook has already reported it, and another log
            // event could panic again.
            if let Err(payload) = AssertUnwindSafe(self.refresh_and_warn()).catch_unwind().await {
                let message = get_panic_message(&*payload);
                let mut warning = self.map.watcher_warning.lock();
                warning.get_or_insert(format!("The topology watcher panicked: {message}."));
            }
        }
    }

    async fn refresh_and_warn(&mut self) {
        let error = self.refresh().await.err();
        let warning = error.map(|error| format!("A failover would not be detected: {error}"));
        let previous = std::mem::replace(&mut *self.map.watcher_warning.lock(), warning.clone());
        if let (None, Some(warning)) = (previous, warning) {
            tracing::warn!("{warning}");
        }
    }

    /// Queries sources until one with a majority replies. Fails if none replies at all.
    pub async fn refresh(&mut self) -> Result<()> {
        let map = self.map.clone();
        let requested_at = Instant::now();
        let role = match map.endpoint.layout {
            Layout::Cluster => Role::ClusterSeed,
            _ => Role::Sentinel,
        };
        let last_source = self.source.clone();
        let mut sockets = self.list_sources().into_iter().map(|address| match &last_source {
            Some(socket) if socket.node.address == address => socket.clone(),
            _ => Socket::new(map.create_node(address, role), RESPONSE_TIMEOUT).into(),
        });
        let mut requests = FuturesUnordered::new();
        let mut report_count = 0;
        let mut first_error = None::<Error>;
        while report_count < MAX_REPORTS {
            let socket = sockets.next();
            let is_exhausted = socket.is_none();
            requests
                .extend(socket.map(|socket| async { (fetch_report(&map, &socket).await, socket) }));
            match timeout(HEDGE_DELAY, requests.next()).await {
                Ok(Some((Ok(report), socket))) => {
                    report_count += 1;
                    if self.apply_report(report, requested_at) {
                        self.source = Some(socket);
                        break;
                    }
                }
                // A permanent error, such as a wrong password, is the more useful one to report.
                Ok(Some((Err(error), _))) => {
                    first_error = first_error.filter(|first| !first.is_retryable()).or(Some(error));
                }
                Err(_) if !is_exhausted || report_count == 0 => {}
                Ok(None) | Err(_) => break,
            }
        }
        first_error.filter(|_| report_count == 0).map_or(Ok(()), Err)
    }

    /// Returns the addresses in the order in which to query them.
    fn list_sources(&self) -> Vec<Address> {
        let mut others = [&self.map.endpoint.seeds[..], &self.peers].concat();
        others.sort();
        others.dedup();
        fastrand::shuffle(&mut others);
        let redirect_target = self.map.redirect_target.lock().take();
        let last_source = self.source.as_ref().map(|socket| socket.node.address.clone());
        let mut preferred: Vec<_> = redirect_target.into_iter().chain(last_source).collect();
        preferred.dedup();
        others.retain(|address| !preferred.contains(address));
        [preferred, others].concat()
    }

    /// Applies `report` unless it is stale. Returns whether it was applied and has a majority.
    fn apply_report(&mut self, report: Report, requested_at: Instant) -> bool {
        let may_reset_epoch =
            report.has_majority && self.updated_at.elapsed() > EPOCH_RESET_TIMEOUT;
        if report.epoch < self.epoch && !may_reset_epoch {
            return false;
        }
        // A node that was reset, or has not joined yet, lists no slots.
        if report.shards.is_empty() {
            return false;
        }
        self.epoch = report.epoch;
        self.updated_at = Instant::now();
        self.peers.clone_from(&report.peers);
        self.map.apply_report(&report, requested_at);
        report.has_majority
    }
}

async fn fetch_report(map: &SlotMap, socket: &Socket) -> Result<Report> {
    let session = socket.open().await?;
    match &map.endpoint.layout {
        Layout::Sentinel { service, .. } => {
            sentinel::fetch_report(&session, service, map.policy.replica_grace).await
        }
        _ => cluster::fetch_report(&session).await,
    }
}
