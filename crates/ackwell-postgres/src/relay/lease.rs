//! Binds an outbox to one Redis namespace, and to one copy of its database.
//!
//! A copy has the original's outbox id, so each would overwrite the other's receipts. Relays
//! therefore renew a lease in Redis for their *instance*: one table in one run of one server. A
//! restart, a failover or a restore also changes the instance, but then the old lease is no longer
//! renewed. Only the observer's monotonic clock measures that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ackwell_core::internal::{NextStep, Service};
use ackwell_core::{Client, Error, ErrorKind, Result};
use ackwell_store::operations::outbox::{OutboxLease, RenewLeaseRequest};
use tokio::sync::watch;

use super::connections::Connections;
use crate::statement::quote_literal;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// How long another instance's lease must stay unchanged before it is taken over.
const LEASE_TIMEOUT: Duration = Duration::from_secs(10);
/// Renewals that were in flight during a failover can still arrive, so one proves nothing.
const MAX_FOREIGN_RENEWALS: u32 = 3;

/// Whether senders may send.
#[derive(Clone, Default)]
pub(super) enum LeaseState {
    #[default]
    Pending,
    Held {
        outbox_id: String,
    },
    Blocked(Error),
}

pub(super) struct LeaseRenewer {
    connections: Arc<Connections>,
    client: Client,
    state: watch::Sender<LeaseState>,
    /// The instance that this relay last held the lease for.
    previous_instance: Option<String>,
    observer: LeaseObserver,
}

impl Service for LeaseRenewer {
    const NAME: &'static str = "renewing the lease";
    const MUST_START: bool = true;

    async fn run_step(&mut self) -> Result<NextStep> {
        let (outbox_id, instance) = self.read_identity().await?;
        let request = RenewLeaseRequest {
            namespace: self.client.namespace(),
            outbox_id: &outbox_id,
            instance: &instance,
            previous_instance: self.previous_instance.as_deref(),
            expired_lease: self.observer.get_expired_lease(),
        };
        match self.client.store().renew_outbox_lease(request).await {
            Ok(None) => {
                self.previous_instance = Some(instance);
                self.observer = LeaseObserver::default();
                self.state.send_replace(LeaseState::Held { outbox_id });
                Ok(NextStep::After(RENEWAL_INTERVAL))
            }
            Ok(Some(foreign_lease)) => Err(self.handle_conflict(foreign_lease, &outbox_id)),
            Err(error) => {
                // No relay can renew during an outage, so that time does not count.
                self.observer = LeaseObserver::default();
                if !matches!(*self.state.borrow(), LeaseState::Held { .. }) {
                    self.state.send_replace(LeaseState::Blocked(error.clone()));
                }
                Err(Error::new(ErrorKind::Unavailable, error.to_string()))
            }
        }
    }
}

impl LeaseRenewer {
    pub fn new(
        connections: Arc<Connections>,
        client: Client,
        state: watch::Sender<LeaseState>,
    ) -> Self {
        let observer = LeaseObserver::default();
        Self { connections, client, state, previous_instance: None, observer }
    }

    /// Returns the outbox id and the instance. Fails if the outbox is bound to another namespace.
    async fn read_identity(&self) -> Result<(String, String)> {
        let namespace = self.client.namespace().unwrap_or_default();
        let statement = format!(
            "UPDATE ackwell_outbox_identity SET namespace = {} WHERE namespace IS NULL;
            SELECT id::text, namespace, concat_ws('/', tableoid,
                (SELECT oid FROM pg_database WHERE datname = current_database()),
                (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint)
            FROM ackwell_outbox_identity",
            quote_literal(namespace)
        );
        let rows = self.connections.fetch_rows::<(String, String, String)>(&statement).await;
        let rows = rows.map_err(crate::Error::into_service_error)?;
        let Some((outbox_id, bound_namespace, instance)) = rows.into_iter().next() else {
            return Err(Error::invalid(
                "The table ackwell_outbox_identity is empty. Run `INSERT INTO \
                 ackwell_outbox_identity VALUES (gen_random_uuid())`.",
            ));
        };
        if bound_namespace != namespace {
            return Err(Error::invalid(format!(
                "This relay has {}, but the outbox is relayed with {}. Give every relay the same \
                 namespace. To change it, stop them all and run `UPDATE ackwell_outbox_identity \
                 SET namespace = NULL`.",
                describe_namespace(namespace),
                describe_namespace(&bound_namespace),
            )));
        }
        Ok((outbox_id, instance))
    }

    /// Stops the senders. Returns a fatal error if the other instance is live.
    fn handle_conflict(&mut self, foreign_lease: OutboxLease, outbox_id: &str) -> Error {
        self.observer.record_lease(foreign_lease, Instant::now());
        let error = if self.observer.renewal_count >= MAX_FOREIGN_RENEWALS {
            Error::invalid(format!(
                "Another live copy of this database is relayed to the same Redis namespace, with \
                 the same outbox id {outbox_id}. Give the copy its own Redis or namespace. If both \
                 should publish here, run `UPDATE ackwell_outbox_identity SET id = \
                 gen_random_uuid()` on the copy."
            ))
        } else {
            let text = format!(
                "The lease of outbox {outbox_id} belongs to another database instance, as after a \
                 restart or a failover. It expires after {LEASE_TIMEOUT:?} with no renewal."
            );
            Error::new(ErrorKind::Unavailable, text)
        };
        self.state.send_replace(LeaseState::Blocked(error.clone()));
        error
    }
}

fn describe_namespace(namespace: &str) -> String {
    match namespace {
        "" => "no namespace".to_owned(),
        _ => format!("the namespace {namespace:?}"),
    }
}

/// Tracks the lease of another instance.
#[derive(Default)]
struct LeaseObserver {
    /// The latest value, and when it was first seen.
    latest: Option<(OutboxLease, Instant)>,
    is_expired: bool,
    renewal_count: u32,
}

impl LeaseObserver {
    fn record_lease(&mut self, lease: OutboxLease, now: Instant) {
        if let Some((latest, first_seen_at)) = &self.latest {
            if *latest == lease {
                self.is_expired = now.duration_since(*first_seen_at) >= LEASE_TIMEOUT;
                return;
            }
            self.renewal_count += 1;
        }
        self.latest = Some((lease, now));
        self.is_expired = false;
    }

    fn get_expired_lease(&self) -> Option<&OutboxLease> {
        self.latest.as_ref().filter(|_| self.is_expired).map(|(lease, _)| lease)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn lease_expires_only_after_timeout_without_renewal(
            polls in prop::collection::vec((0..6_000_u64, prop::bool::weighted(0.2)), 0..30),
        ) {
            let mut observer = LeaseObserver::default();
            let mut now = Instant::now();
            let mut renewed_at = now;
            let mut renewal_count = 0;
            observer.record_lease(OutboxLease("0".to_owned()), now);
            for (elapsed_ms, is_renewed) in polls {
                now += Duration::from_millis(elapsed_ms);
                if is_renewed {
                    renewed_at = now;
                    renewal_count += 1;
                }
                let lease = OutboxLease(renewal_count.to_string());
                observer.record_lease(lease.clone(), now);
                let expected = (now - renewed_at >= LEASE_TIMEOUT).then_some(&lease);
                prop_assert_eq!(observer.get_expired_lease(), expected);
                prop_assert_eq!(observer.renewal_count, renewal_count);
            }
        }
    }
}
