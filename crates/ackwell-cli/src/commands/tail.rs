use std::time::Duration;

use ackwell::inspect::StoredMessage;
use anyhow::Result;

use crate::Global;
use crate::show::message::{MessageJson, format_payload, format_type_name};
use crate::show::{self, format_time};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Print a stream's newest messages, without taking them from any group
#[derive(clap::Args)]
pub struct Args {
    stream: String,

    /// How many to print
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=100_000))]
    limit: u32,

    /// Keep printing new messages
    #[arg(long, short)]
    follow: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let print_message = |message: &StoredMessage| {
            if global.json {
                return show::print_json(&MessageJson::new(message));
            }
            let (published_at, id) = (format_time(message.published_at()), message.id());
            show::print_line(format_args!(
                "{published_at}  {id}  {}  {}",
                format_type_name(message),
                format_payload(message)
            ))
        };
        let inspector = global.connect_inspector().await?;
        let (newest, mut tail) = inspector.tail(&self.stream, self.limit as usize).await?;
        newest.into_iter().try_for_each(|message| print_message(&message))?;
        if !self.follow {
            return Ok(());
        }
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let mut newer = tail.newer().await?;
            while let Some(message) = newer.next().await? {
                print_message(&message)?;
            }
        }
    }
}
