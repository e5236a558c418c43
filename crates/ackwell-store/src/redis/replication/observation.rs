//! Reads a primary's replication state from INFO.

use std::time::Duration;

use crate::redis::info::Info;

/// A replica acknowledges its primary once a second, and INFO rounds the lag.
pub(super) const MAX_LAG: Duration = Duration::from_secs(2);

/// A replica that its primary lists as online.
pub(super) struct ListedReplica {
    /// `host:port`, with a `+` for each other replica at that address.
    pub name: String,
    /// The time since its last acknowledgement.
    pub lag: Duration,
}

impl ListedReplica {
    pub fn is_connected(&self) -> bool {
        self.lag <= MAX_LAG
    }
}

/// One INFO reply of a primary.
#[derive(Default)]
pub(super) struct Observation {
    pub run_id: String,
    pub now_ms: u64,
    pub uptime: Duration,
    /// It continues the history of another process: it was promoted, or it loaded an RDB file.
    pub has_previous_history: bool,
    /// How many synchronizations this process has served, backups included.
    pub sync_count: u64,
    pub replicas: Vec<ListedReplica>,
}

impl Observation {
    pub fn parse(info: &Info) -> Self {
        let get_count = |name| info.get_number::<u64>(name).unwrap_or(0);
        Self {
            run_id: info.get_text("run_id").to_owned(),
            now_ms: get_count("server_time_usec") / 1000,
            uptime: Duration::from_secs(get_count("uptime_in_seconds")),
            has_previous_history: get_count("second_repl_offset") > 0,
            sync_count: get_count("sync_full").saturating_add(get_count("sync_partial_ok")),
            replicas: parse_replicas(info),
        }
    }
}

fn parse_replicas(info: &Info) -> Vec<ListedReplica> {
    let primary_offset: u64 = info.get_number("master_repl_offset").unwrap_or(0);
    let mut links = Vec::new();
    for index in 0..info.get_number("connected_slaves").unwrap_or(0_u16) {
        let fields = Info::parse(info.get_text(&format!("slave{index}")), ',', '=');
        // While it loads its first snapshot, which can take minutes, it is online at offset 0.
        let is_loading = fields.get_text("offset") == "0" && primary_offset > 1 << 20;
        if fields.get_text("state") == "online" && !is_loading {
            let name = format!("{}:{}", fields.get_text("ip"), fields.get_text("port"));
            let lag = Duration::from_secs(fields.get_number::<u32>("lag").unwrap_or(0).into());
            links.push(ListedReplica { name, lag });
        }
    }
    links.sort_by_key(|link| link.lag);

    let mut replicas: Vec<ListedReplica> = Vec::new();
    for mut link in links {
        let is_listed = |name: &str| replicas.iter().any(|replica| replica.name == name);
        // After a replica reconnects, its dead link stays listed until it times out.
        if !link.is_connected() && is_listed(&link.name) {
            continue;
        }
        // Behind NAT, several replicas can have one address.
        while is_listed(&link.name) {
            link.name.push('+');
        }
        replicas.push(link);
    }
    replicas
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loading_replicas_and_dead_duplicate_links_are_omitted() {
        let text = "connected_slaves:6\r\nmaster_repl_offset:9000000\r\n\
            slave0:ip=::1,port=1,state=online,offset=7,lag=10\r\n\
            slave1:ip=::1,port=1,state=online,offset=7,lag=0\r\n\
            slave2:ip=b,port=1,state=wait_bgsave,offset=0,lag=0\r\n\
            slave3:ip=c,port=1,state=online,offset=0,lag=0\r\n\
            slave4:ip=::1,port=1,state=online,offset=7,lag=1\r\n\
            slave5:ip=d,port=1,state=online,offset=7,lag=9\r\n";
        let replicas = parse_replicas(&Info::parse(text, '\n', ':'));
        let actual: Vec<_> =
            replicas.iter().map(|replica| (&*replica.name, replica.lag.as_secs())).collect();
        assert_eq!(actual, [("::1:1", 0), ("::1:1+", 1), ("d:1", 9)]);
    }
}
