use std::process::ExitCode;

use anyhow::Result;

use crate::Global;
use crate::show::{self, SightingList};

/// Show one message's state in each group. Exits with 1 if it is not found
#[derive(clap::Args)]
pub struct Args {
    stream: String,

    /// The message's id, as the logs have it, or its entry id
    id: String,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let sightings = global.connect_inspector().await?.find(&self.stream, &self.id).await?;
        if sightings.is_empty() {
            show::print_note(format_args!(
                "The stream {:?} has no message {:?}. It was not published there, or it was \
                 cancelled, or every group has finished it and it has been trimmed.",
                self.stream, self.id
            ));
            return Ok(ExitCode::FAILURE);
        }
        let mut list = SightingList::new(global.json);
        sightings.iter().try_for_each(|sighting| list.push(sighting))?;
        list.finish("").map(|()| ExitCode::SUCCESS)
    }
}
