//! Imports JSON with the command, from a list, a sorted set or a file. The time covers the whole
//! process, and a worker then checks that each item arrived once.

use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use redis::{Pipeline, cmd};

use super::{drain, publish};
use crate::backends::{STREAM, TYPE};
use crate::cli;
use crate::order::Order;
use crate::run::Run;
use crate::run_counter::RunCounter;

const SOURCE: &str = "old-queue";

/// In Unix seconds, long ago.
const DUE: usize = 1_700_000_000;

pub async fn measure_list(run: Run) -> Result<[f64; 1]> {
    fill_list(&run).await?;
    bridge(&run, "list").await
}

pub async fn measure_sorted_set(run: Run) -> Result<[f64; 1]> {
    let add = |commands: &mut Pipeline, index| {
        commands.zadd(SOURCE, json(&run, index)?, DUE + index);
        Ok(())
    };
    run.inspector.fill(run.load.messages, add).await?;
    bridge(&run, "zset").await
}

pub async fn measure_file(run: Run) -> Result<[f64; 1]> {
    let mut file = BufWriter::new(tempfile::NamedTempFile::new()?);
    for index in 0..run.load.messages {
        writeln!(file, "{}", json(&run, index)?)?;
    }
    file.flush()?;
    let path = file.get_ref().path().to_string_lossy();
    import(&run, &["publish", STREAM, TYPE, "--file", &path]).await
}

/// What a bridge replaces: a consumer that takes one item for each round trip.
pub async fn measure_brpop_loop(run: Run) -> Result<[f64; 1]> {
    fill_list(&run).await?;
    let (mut redis, counter) =
        (redis::Client::open(run.url())?.get_connection()?, RunCounter::new(run.load));
    let take_all = async {
        for _ in 0..run.load.messages {
            let (key, item): (String, String) =
                cmd("BRPOP").arg(SOURCE).arg(1).query(&mut redis)?;
            let handled = counter.handle(&serde_json::from_str(&item)?, 0, 1).await;
            ensure!(handled.is_ok(), "an item of {key} failed");
        }
        Ok(())
    };
    let rate = run.measure_rate(take_all).await?;
    counter.verify()?;
    Ok([rate])
}

async fn bridge(run: &Run, kind: &str) -> Result<[f64; 1]> {
    let args = ["bridge", kind, SOURCE, "--to", STREAM, "--type", TYPE, "--drain"];
    let rate = import(run, &args).await?;
    run.inspector.verify_count(&[SOURCE.to_owned()], 0).await?;
    Ok(rate)
}

async fn import(run: &Run, args: &[&str]) -> Result<[f64; 1]> {
    let seconds = cli::call(run, args).await?.seconds;
    publish::verify_stored(run).await?;
    drain::drain_stored(run).await?;
    Ok([run.load.messages as f64 / seconds])
}

async fn fill_list(run: &Run) -> Result<()> {
    let push = |commands: &mut Pipeline, index| {
        commands.lpush(SOURCE, json(run, index)?);
        Ok(())
    };
    run.inspector.fill(run.load.messages, push).await
}

fn json(run: &Run, index: usize) -> Result<String> {
    Ok(serde_json::to_string(&Order::new(index, run.load.bytes))?)
}
