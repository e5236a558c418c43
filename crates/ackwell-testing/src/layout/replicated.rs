//! A primary with replicas, and no automatic failover.

use std::io;

use super::query::retry_until_ok;
use super::{Node, Setup};

/// A primary, which is node 0, and its replicas.
#[derive(Debug)]
pub struct Replicated {
    pub(super) nodes: Vec<Node>,
}

impl Replicated {
    /// Starts a primary with this many replicas, and waits until they are in sync.
    pub async fn start(replicas: usize) -> io::Result<Self> {
        Self::start_with(replicas, &Setup::default()).await
    }

    /// As [`Self::start`], with options.
    pub async fn start_with(replicas: usize, setup: &Setup) -> io::Result<Self> {
        let mut nodes = vec![Node::start(setup, &[]).await?];
        for _ in 0..replicas {
            let replica = Node::start(setup, &[]).await?;
            replica.follow(&nodes[0]).await?;
            nodes.push(replica);
        }
        let layout = Self { nodes };
        layout.settled().await.map(|()| layout)
    }

    /// The primary's address as `redis://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.nodes[0].announced_port())
    }

    /// The primary, then the replicas.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The primary, then the replicas, mutably, to kill or restart.
    pub fn nodes_mut(&mut self) -> &mut [Node] {
        &mut self.nodes
    }

    /// Waits until every other running node replicates node 0.
    pub async fn settled(&self) -> io::Result<()> {
        for replica in self.nodes[1..].iter().filter(|node| node.is_running()) {
            retry_until_ok("a replica", || replica.check_replicates(&self.nodes[0])).await?;
        }
        Ok(())
    }
}
