//! What a [`Context`](super::Context) needs from the code that runs its handler.

use std::sync::Arc;

use ackwell_store::format::Scope;
use tokio_util::sync::CancellationToken;

use crate::client::Client;

/// Identifies one delivery to the code that runs it. The serial invalidates it once that has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DeliveryTag {
    pub index: usize,
    pub serial: u64,
}

/// Why a handler has been asked to stop. From [`Context::cancellation_reason`](super::Context::cancellation_reason).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CancellationReason {
    /// The worker is shutting down.
    Shutdown,
    /// The attempt has timed out.
    Timeout,
    /// Another worker may have the message now.
    LeaseLost,
    /// Its job was cancelled.
    JobCancelled,
}

pub(crate) trait CancellationSource: Send + Sync {
    /// Returns the token that is cancelled when the delivery `tag` should stop.
    fn get_token(&self, tag: DeliveryTag) -> CancellationToken;

    /// Returns why that token was cancelled.
    fn get_reason(&self, _: DeliveryTag) -> CancellationReason {
        CancellationReason::Shutdown
    }

    /// Keeps the delivery `tag` for twice its timeout from now, since it has blocking work.
    fn extend_timeout(&self, _: DeliveryTag) {}
}

/// One token for every delivery.
impl CancellationSource for CancellationToken {
    fn get_token(&self, _: DeliveryTag) -> CancellationToken {
        self.clone()
    }
}

/// Where messages of one type come from.
pub(crate) struct DeliveryOrigin {
    pub type_name: &'static str,
    pub stream: &'static str,
    pub max_attempts: u32,
    /// One for each partition. A test has none.
    pub scopes: Arc<[Scope]>,
    pub client: Option<Client>,
    pub cancellation: Arc<dyn CancellationSource>,
}

impl DeliveryOrigin {
    pub fn for_test() -> Self {
        let cancellation = Arc::new(CancellationToken::new());
        Self {
            type_name: "test",
            stream: "test",
            max_attempts: super::Settings::new("test").max_attempts,
            scopes: Arc::default(),
            client: None,
            cancellation,
        }
    }
}
