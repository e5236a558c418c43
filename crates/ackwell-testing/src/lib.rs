//! For testing Ackwell apps, on Linux and macOS: a [`Harness`] that skips time, temporary servers and
//! a fault proxy.
//!
//! ```
//! use ackwell_testing::{Proxy, Server, redis};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Server::start().await?;
//! let proxy = Proxy::start(&server).await?;
//! let mut app = redis::Client::open(proxy.url())?.get_multiplexed_async_connection().await?;
//!
//! proxy.lose_reply_to("INCR");
//! assert!(redis::cmd("INCR").arg("n").exec_async(&mut app).await.is_err());
//!
//! let n: u32 = redis::cmd("GET").arg("n").query_async(&mut server.connection().await?).await?;
//! assert_eq!(n, 1);
//! # Ok(())
//! # }
//! ```

mod clock;
mod eventually;
mod harness;
mod layout;
mod pgbouncer;
mod port;
mod postgres;
mod process;
mod proxy;
mod server;
mod tls;
mod watchdog;

pub use eventually::eventually;
pub use harness::Harness;
pub use layout::{Cluster, Migration, Node, Replicated, Sentinel, Setup};
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use process::Process;
pub use proxy::{ConnectionId, Proxy};
/// The client behind [`Server::connection`].
pub use redis;
pub use server::Server;
pub use tls::{Certificates, TlsServer};
