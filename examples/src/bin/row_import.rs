//! An import of 100,000 rows, each a child job, that sends one "finished, N failed" message.

use std::time::Duration;

use ackwell::prelude::*;
use ackwell_testing::Harness;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "imports", name = "import.file", output = ())]
struct ImportFile {
    row_count: u64,
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "rows", name = "import.row", output = (), job_retention = "10m")]
struct ImportRow {
    index: u64,
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "notifications", name = "notification")]
struct Notification(String);

#[derive(Handler)]
#[handler(job = ImportFile, job = ImportRow, group = "importers", concurrency = 256)]
struct Importer;

impl HandleJob<ImportFile> for Importer {
    async fn handle_job(&self, file: ImportFile, cx: &JobContext) -> Outcome {
        let rows =
            cx.run_children("rows", (0..file.row_count).map(|index| ImportRow { index })).await?;
        // It commits with the job's success, so it is sent once.
        cx.publish(&Notification(format!("finished, {} failed", rows.failed_count())));
        Ok(())
    }
}

impl HandleJob<ImportRow> for Importer {
    async fn handle_job(&self, row: ImportRow, _: &JobContext) -> Outcome {
        match row.index % 10_000 {
            9_999 => Err(Failure::permanent("the row has no e-mail address")),
            _ => Ok(()),
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut harness = Harness::start().await?;
    let client = harness.client().clone();
    harness.run(Worker::new(&client).handler(Importer)).await?;

    let published = client.publish(&ImportFile { row_count: 100_000 }).await?;
    let import = client.job::<ImportFile>(published.id());
    while let Err(error) = import.wait_for_output(Duration::from_secs(2)).await {
        ensure!(matches!(error, JobError::Timeout), error);
        if let Some((ended_count, row_count)) =
            import.get_status().await?.and_then(|status| status.progress())
        {
            println!("{ended_count} of {row_count} rows have ended");
        }
    }

    harness.drain().await?;
    for Notification(text) in harness.published().await? {
        println!("notification: {text}");
    }
    Ok(())
}
