use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ackwell_store::Store;
use ackwell_store::format::consumer::EntryRef;

use crate::Result;
use crate::consumer::group::GroupConsumer;
use crate::runtime::{NextStep, Service};

/// A shorter run is never reported, so fast handlers send no command.
const MIN_RUN_DURATION: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The lower bound on a report's validity, which is otherwise the lease.
const MIN_VALIDITY: Duration = Duration::from_secs(3);

/// Running entries and their start times, in the table's order.
type Runs = Vec<(EntryRef, Instant)>;

/// Tells Redis which pending entries are running, as against prefetched.
pub(crate) struct RunReporter {
    consumer: Arc<GroupConsumer>,
    store: Store,
    /// The last report of each partition that had runs, and when it was sent.
    reports: BTreeMap<usize, (Runs, Instant)>,
}

impl RunReporter {
    pub fn new(consumer: Arc<GroupConsumer>, store: Store) -> Self {
        Self { consumer, store, reports: BTreeMap::new() }
    }

    fn list_long_runs(&self) -> BTreeMap<usize, Runs> {
        let now = Instant::now();
        let mut runs = BTreeMap::<_, Runs>::new();
        self.consumer.read_table(|table| {
            for (_, in_flight, run) in table.iter_running() {
                if now.duration_since(run.started_at) >= MIN_RUN_DURATION {
                    runs.entry(in_flight.partition)
                        .or_default()
                        .push((in_flight.entry_ref, run.started_at));
                }
            }
        });
        runs
    }
}

impl Service for RunReporter {
    const NAME: &'static str = "reporting running messages";

    async fn run_step(&mut self) -> Result<NextStep> {
        let validity = self.consumer.lease.max(MIN_VALIDITY);
        let mut long_runs = self.list_long_runs();
        let partitions: BTreeSet<_> =
            long_runs.keys().chain(self.reports.keys()).copied().collect();
        for partition in partitions {
            let runs = long_runs.remove(&partition).unwrap_or_default();
            let is_current = self.reports.get(&partition).is_some_and(|(reported, sent_at)| {
                *reported == runs && sent_at.elapsed() < validity / 3
            });
            if is_current {
                continue;
            }
            let member = &self.consumer.partitions[partition].member;
            let sent_at = Instant::now();
            let durations =
                runs.iter().map(|(entry_ref, started_at)| (*entry_ref, started_at.elapsed()));
            self.store.report_runs(member, durations, validity).await?;
            if runs.is_empty() {
                self.reports.remove(&partition);
            } else {
                self.reports.insert(partition, (runs, sent_at));
            }
        }
        Ok(NextStep::After(CHECK_INTERVAL))
    }

    fn retries_data_errors(&self) -> bool {
        true
    }
}
