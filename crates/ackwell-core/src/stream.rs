use std::time::Duration;

use ackwell_store::format::options::to_wait_ms;
use ackwell_store::operations::stream::StreamSetting;
use ackwell_store::validation::MAX_WAIT;

use crate::{Client, Result, Scheduled, schedule};

/// A stream's settings, groups and schedules, from [`Client::stream`]. They are stored in Redis and
/// apply to every producer and worker. A change is confirmed once it meets the client's
/// [`Durability`](crate::Durability).
#[derive(Clone, Debug)]
pub struct Stream {
    pub(crate) client: Client,
    pub(crate) name: String,
}

impl Client {
    /// Returns a handle to the settings, groups and schedules of the stream `name`.
    pub fn stream(&self, name: &str) -> Stream {
        Stream { client: self.clone(), name: name.to_owned() }
    }
}

impl Stream {
    /// Sets how long entries that every group has finished are kept, from when they were added.
    /// Default: 1 h. It also enables trimming of a stream that another program created.
    pub async fn set_retention(&self, age: Duration) -> Result<()> {
        self.apply_setting(StreamSetting::RetentionMs(age.min(MAX_WAIT).as_millis() as u64)).await
    }

    /// Sets about how much memory finished entries may use. Default: 256 MiB. It also enables
    /// trimming of a stream that another program created.
    pub async fn set_retention_bytes(&self, bytes: u64) -> Result<()> {
        self.apply_setting(StreamSetting::RetentionBytes(bytes)).await
    }

    /// Sets how long after a publish its id makes another a duplicate. Default: 1 h.
    pub async fn set_id_window(&self, window: Duration) -> Result<()> {
        self.apply_setting(StreamSetting::IdWindowMs(to_wait_ms("id window", window)?)).await
    }

    /// Refuses publishes while the slowest group has this many messages unfinished, including its
    /// retries. Each partition gets an equal share. Default: none.
    pub async fn set_max_backlog(&self, messages: impl Into<Option<u64>>) -> Result<()> {
        self.apply_setting(StreamSetting::MaxBacklog(messages.into())).await
    }

    /// Stops a group's workers from starting messages, within a second. Running ones finish.
    ///
    /// # Errors
    /// If the group does not exist.
    pub async fn pause(&self, group: &str) -> Result<()> {
        self.set_paused(group, true).await
    }

    /// Ends a pause, within a second.
    pub async fn resume(&self, group: &str) -> Result<()> {
        self.set_paused(group, false).await
    }

    /// Returns its schedules, sorted by name.
    pub async fn schedules(&self) -> Result<Vec<Scheduled>> {
        schedule::list_schedules(self.client.store(), &self.client.keys(&self.name)?).await
    }

    /// Removes a schedule. Returns whether it existed.
    pub async fn remove_schedule(&self, name: &str) -> Result<bool> {
        schedule::remove_schedule(self.client.store(), &self.client.keys(&self.name)?, name).await
    }

    async fn set_paused(&self, group: &str, is_paused: bool) -> Result<()> {
        for keys in self.client.partitions(&self.name).await? {
            self.client.store().set_group_paused(&keys.group(group)?, is_paused).await?;
        }
        Ok(())
    }

    async fn apply_setting(&self, setting: StreamSetting) -> Result<()> {
        self.client.store().set_stream_setting(&self.client.keys(&self.name)?, setting).await
    }
}
