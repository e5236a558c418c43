//! Reads the topology from a Sentinel.

use std::time::Duration;

use super::{LAST_SLOT, Report, Shard};
use crate::redis::Command;
use crate::redis::address::Address;
use crate::redis::error::ServerErrorKind;
use crate::redis::info::Info;
use crate::redis::socket::Session;
use crate::{Error, ErrorKind, Result};

/// Sentinels ping each other every second. Their own `s_down` flag can take as long to appear as a
/// replica's grace period.
const MAX_PEER_PING_AGE_MS: u64 = 5000;

pub(super) async fn fetch_report(
    session: &Session<'_>,
    service: &str,
    replica_grace: Duration,
) -> Result<Report> {
    let [state, primary, replicas, peers] =
        ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS", "SENTINELS"]
            .map(|name| Command::new("SENTINEL").static_arg(name).arg(service));
    // The epoch is read first, so that the address is at least as recent. MASTER has an address
    // too, but that stays the old one until the failover ends.
    let (state, (host, port), replicas, peers) = tokio::try_join!(
        biased;
        session.run::<Info>(&state),
        session.run::<(String, u64)>(&primary),
        session.run::<Vec<Info>>(&replicas),
        session.run::<Vec<Info>>(&peers),
    )
    .map_err(|error| describe_sentinel_error(error, &session.node().address, service))?;

    let primary = Address::new(&host, port.try_into().unwrap_or_default());
    let reachable_count = 1 + peers.iter().filter(|peer| is_peer_reachable(peer)).count();
    let has_majority = 2 * reachable_count > 1 + peers.len();
    // A partitioned Sentinel cannot distinguish a dead replica from a promoted one.
    let replicas = replicas
        .iter()
        .filter(|replica| !has_majority || is_replica_current(replica, replica_grace))
        .filter_map(parse_address)
        .filter(|address| *address != primary)
        .collect();
    Ok(Report {
        shards: vec![Shard { slots: 0..=LAST_SLOT, primary, replicas }],
        peers: peers.iter().filter_map(parse_address).collect(),
        epoch: state.get_number("config-epoch").unwrap_or(0),
        has_majority,
    })
}

fn is_peer_reachable(peer: &Info) -> bool {
    !is_down(peer) && peer.get_number("last-ok-ping-reply").unwrap_or(0) < MAX_PEER_PING_AGE_MS
}

/// Returns whether `replica` is up, and was connected to its primary within `grace`.
fn is_replica_current(replica: &Info, grace: Duration) -> bool {
    let link_down_ms = replica.get_number("master-link-down-time").unwrap_or(0);
    let is_link_up = replica.get_text("master-link-status") == "ok";
    !is_down(replica) && (is_link_up || (1..grace.as_millis()).contains(&link_down_ms))
}

fn is_down(instance: &Info) -> bool {
    instance.get_text("flags").split(',').any(|flag| flag == "s_down")
}

fn parse_address(instance: &Info) -> Option<Address> {
    Some(Address::new(instance.get_text("ip"), instance.get_number("port")?))
}

fn describe_sentinel_error(error: Error, address: &Address, service: &str) -> Error {
    let (kind, message) = match error.get_server_kind() {
        Some(ServerErrorKind::UnknownSentinelService) => (
            ErrorKind::NotFound,
            format!("The Sentinel at {address} monitors no service named {service:?}."),
        ),
        Some(ServerErrorKind::UnknownCommand) => (
            ErrorKind::Incompatible,
            format!("The server at {address} is not a Sentinel. List Sentinels in the URL."),
        ),
        _ => return error,
    };
    error.with_kind(kind).with_message(message)
}
