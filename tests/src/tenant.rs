//! Jobs with a key, on a partitioned stream.

use ackwell::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Behavior, Fixture, Job, Jobs};

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "tenants", name = "tenant.job", partitions = 4)]
pub struct TenantJob {
    #[message(key)]
    pub tenant: u32,
    pub job: Job,
}

impl TenantJob {
    /// One tenant for each partition, by partition index.
    pub const SPREAD: [u32; 4] = [4, 0, 5, 1];

    pub fn new(tenant: u32, n: u32, behavior: Behavior) -> Self {
        Self { tenant, job: Job { n, behavior } }
    }

    /// Returns jobs that are distributed round-robin over the partitions.
    pub fn spread(numbers: std::ops::Range<u32>, behavior: Behavior) -> Vec<Self> {
        numbers.map(|n| Self::new(Self::SPREAD[n as usize % 4], n, behavior.clone())).collect()
    }
}

#[derive(Handler)]
#[handler(message = TenantJob, group = "crew", backoff = "20ms")]
pub struct TenantJobs(pub Jobs);

impl Handle<TenantJob> for TenantJobs {
    async fn handle(&self, message: TenantJob, cx: &Context) -> Outcome {
        self.0.handle(message.job, cx).await
    }
}

impl Fixture {
    pub async fn wait_until_tenants_drained(&self) {
        for partition in 0..4 {
            self.wait_until_stream_drained(&format!("test:tenants#{partition}"), "crew").await;
        }
    }
}
