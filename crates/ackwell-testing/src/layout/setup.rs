//! The options that layouts share.

use std::time::Duration;

/// How to start a [`Replicated`](crate::Replicated), [`Sentinel`](crate::Sentinel) or
/// [`Cluster`](crate::Cluster) layout.
#[derive(Clone, Debug)]
#[must_use]
pub struct Setup {
    pub(super) args: Vec<String>,
    pub(super) password: Option<String>,
    pub(super) sentinel_password: Option<String>,
    pub(super) proxied: bool,
    pub(super) adjustable_clock: bool,
    pub(super) down_after: Duration,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            args: Vec::new(),
            password: None,
            sentinel_password: None,
            proxied: false,
            adjustable_clock: false,
            down_after: Duration::from_secs(2),
        }
    }
}

impl Setup {
    /// Adds arguments for each data node, such as `["--appendonly", "yes"]`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// Makes the data nodes require a password. A layout's URL never contains it.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.into());
        self
    }

    /// Makes the sentinels require a password. A layout's URL never contains it.
    pub fn sentinel_password(mut self, password: &str) -> Self {
        self.sentinel_password = Some(password.into());
        self
    }

    /// Puts a [`Proxy`](crate::Proxy) in front of each data node, and announces that as the node's
    /// address. Clients, replicas and sentinels then go through it. The cluster bus does not.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Gives each data node its own wall clock, which
    /// [`Server::step_clock`](crate::Server::step_clock) moves.
    pub fn adjustable_clock(mut self) -> Self {
        self.adjustable_clock = true;
        self
    }

    /// Sets how long a node may be unresponsive before a failover. The default is 2 s.
    pub fn down_after(mut self, timeout: Duration) -> Self {
        self.down_after = timeout;
        self
    }
}
