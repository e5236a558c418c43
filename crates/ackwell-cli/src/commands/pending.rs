use anyhow::Result;

use crate::Global;
use crate::limit::Limit;
use crate::show::SightingList;

/// List what workers have read and not finished, oldest first
#[derive(clap::Args)]
pub struct Args {
    stream: String,

    /// Default: every group
    #[arg(long, short)]
    group: Option<String>,

    #[command(flatten)]
    limit: Limit,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let listing =
            global.connect_inspector().await?.pending(&self.stream, self.group.as_deref()).await?;
        let limit = self.limit.with_default(global.json);
        SightingList::new(global.json).print_listing(listing, limit, "Nothing is pending.").await
    }
}
