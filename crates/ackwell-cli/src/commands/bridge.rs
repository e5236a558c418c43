use ackwell::bridge::{Bridge, List, SortedSet, Source};
use anyhow::Result;
use serde_json::json;

use crate::Global;
use crate::show::format_quantity;

/// Move the items of a list or a sorted set into a stream, as they become ready
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    kind: Kind,
}

#[derive(clap::Subcommand)]
enum Kind {
    /// Move a list's items, oldest first
    List {
        #[command(flatten)]
        args: CommonArgs,

        /// Producers use RPUSH, not LPUSH
        #[arg(long)]
        rpush: bool,

        /// First empty this list, where old consumers kept their work in progress
        #[arg(long, value_name = "KEY")]
        processing: Option<String>,
    },
    /// Move a sorted set's members when their scores are due
    Zset {
        #[command(flatten)]
        args: CommonArgs,

        /// Scores are Unix milliseconds, not seconds
        #[arg(long)]
        milliseconds: bool,
    },
}

#[derive(clap::Args)]
struct CommonArgs {
    /// The exact key: the namespace does not apply to it
    key: String,

    /// The destination stream
    #[arg(long, value_name = "STREAM")]
    to: String,

    /// The name of the messages' type
    #[arg(long = "type", value_name = "NAME")]
    type_name: String,

    /// Deliver every item as a string, even one that is valid JSON
    #[arg(long)]
    text: bool,

    /// The partition for every item, from 0, if the stream has several
    #[arg(long, value_name = "N")]
    partition: Option<u32>,

    /// Stop when nothing is ready
    #[arg(long)]
    drain: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        global.init_logging();
        let (source, args): (Source, _) = match self.kind {
            Kind::List { args, rpush, processing } => {
                let mut list = List::new(&args.key);
                if let Some(key) = processing {
                    list = list.processing(key);
                }
                if rpush {
                    list = list.rpush();
                }
                (list.into(), args)
            }
            Kind::Zset { args, milliseconds } => {
                let set = SortedSet::new(&args.key);
                (if milliseconds { set.milliseconds() } else { set }.into(), args)
            }
        };
        let client = global.builder().connect().await?;
        let mut bridge = Bridge::new(&client, source, args.to, args.type_name);
        if let Some(index) = args.partition {
            bridge = bridge.partition(index);
        }
        if args.text {
            bridge = bridge.text();
        }
        if !args.drain {
            return Ok(bridge.run_until_signal().await?);
        }
        let moved_count = bridge.drain().await?;
        global.print_result(
            format_args!("Moved {}.", format_quantity(moved_count, "item")),
            json!({ "moved": moved_count }),
        )
    }
}
