//! Threads and runtimes that run background tasks.

use std::any::Any;

use tokio::runtime::{self, Builder, Handle, RuntimeFlavor};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tracing::subscriber::NoSubscriber;

use crate::{Error, ErrorKind, Result};

/// A runtime on a dedicated thread, which inherits its creator's tracing dispatcher. Dropping it
/// stops its tasks.
pub struct Thread {
    runtime: Handle,
    _stop_sender: oneshot::Sender<()>,
}

impl Thread {
    pub fn start(name: &str) -> Result<Self> {
        let to_error = |cause: std::io::Error| {
            let message = format!("Cannot start the thread {name:?}: {cause}.");
            Error::new(ErrorKind::Unexpected, message).with_source(cause)
        };
        let runtime = Builder::new_current_thread().enable_all().build().map_err(to_error)?;
        let (stop_sender, stop_receiver) = oneshot::channel();
        let thread = Self { runtime: runtime.handle().clone(), _stop_sender: stop_sender };
        let dispatcher = tracing::dispatcher::get_default(Clone::clone);
        let run = move || {
            let has_subscriber = !dispatcher.is::<NoSubscriber>();
            let _guard = has_subscriber.then(|| tracing::dispatcher::set_default(&dispatcher));
            runtime.block_on(stop_receiver)
        };
        std::thread::Builder::new().name(name.into()).spawn(run).map_err(to_error)?;
        Ok(thread)
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime.spawn(future)
    }
}

/// Which callers may depend on a spawned task.
///
/// A `current_thread` runtime runs its tasks only during `block_on`, so a caller on another runtime
/// could wait for them indefinitely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeAffinity {
    /// The task is on a multi-thread runtime, which always runs it.
    Any,
    /// The task is on this `current_thread` runtime.
    Only(runtime::Id),
}

impl RuntimeAffinity {
    /// Returns the affinity of a task that the caller spawns.
    pub fn current() -> Self {
        match Handle::try_current() {
            Ok(handle) if handle.runtime_flavor() == RuntimeFlavor::CurrentThread => {
                Self::Only(handle.id())
            }
            _ => Self::Any,
        }
    }

    /// Returns whether the caller is on a runtime that may not depend on the task.
    pub fn excludes_current_runtime(self) -> bool {
        match self {
            Self::Any => false,
            Self::Only(id) => Handle::try_current().is_ok_and(|handle| handle.id() != id),
        }
    }
}

/// Returns the message in the `payload` of a caught panic.
pub fn get_panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
