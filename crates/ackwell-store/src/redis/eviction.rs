//! Which eviction policies are safe for streams.

use super::info::Info;
use super::node::Node;
use crate::{Error, ErrorKind};

/// Returns whether a server with this `maxmemory-policy` may evict keys that have no TTL.
/// `has_memory_limit` is false if its `maxmemory` is 0.
pub fn may_evict_streams(policy: &str, has_memory_limit: bool) -> bool {
    // An empty policy means that the server reports none.
    if policy.is_empty() || policy == "noeviction" || policy.starts_with("volatile-") {
        return false;
    }
    // A hosted service with its own policy may enforce a limit that `maxmemory` does not show.
    has_memory_limit || !policy.starts_with("allkeys-")
}

/// Returns the error with which `node` must refuse publishes, if its policy is unsafe.
pub(super) fn build_eviction_error(node: &Node, info: &Info) -> Option<Error> {
    let policy = info.get_text("maxmemory_policy");
    let has_memory_limit = info.get_text("maxmemory") != "0";
    if node.policy.allow_eviction || !may_evict_streams(policy, has_memory_limit) {
        return None;
    }
    let message = format!(
        "{node} may evict streams (maxmemory-policy is {policy}). Set it to noeviction, or accept \
         lost messages with ClientBuilder::allow_eviction."
    );
    Some(Error::new(ErrorKind::UnsafeServer, message))
}

#[cfg(test)]
mod tests {
    use super::may_evict_streams;

    #[test]
    fn unknown_policy_is_unsafe_even_without_memory_limit() {
        for (policy, with_limit, without_limit) in [
            ("noeviction", false, false),
            ("volatile-ttl", false, false),
            ("", false, false),
            ("allkeys-lru", true, false),
            ("optimistic-volatile", true, true),
        ] {
            assert_eq!(may_evict_streams(policy, true), with_limit, "{policy}");
            assert_eq!(may_evict_streams(policy, false), without_limit, "{policy}");
        }
    }
}
