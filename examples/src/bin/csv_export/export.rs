//! The job and its handler.

use std::io::{self, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ackwell::prelude::*;
use serde::{Deserialize, Serialize};
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

const PAGE_ROW_COUNT: u64 = 1000;

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "exports", name = "export.csv", output = String)]
pub struct ExportCsv {
    row_count: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Checkpoint {
    row_count: u64,
    byte_count: u64,
}

#[derive(Handler)]
#[handler(job = ExportCsv, group = "exporters", lease = "2s")]
pub struct Exporter {
    pub output_directory: Arc<Path>,
}

impl HandleJob<ExportCsv> for Exporter {
    async fn handle_job(&self, job: ExportCsv, cx: &JobContext) -> Outcome<String> {
        let mut done: Checkpoint = cx.get_checkpoint()?.unwrap_or_default();
        println!("export {} starts at row {}", cx.id(), done.row_count);
        let path = get_file_path(&self.output_directory, cx.id())?;
        let mut file = File::options().write(true).create(true).truncate(false).open(path).await?;
        // A crash may have left rows past the checkpoint. They are written again, byte for byte.
        file.seek(SeekFrom::Start(done.byte_count)).await?;

        while done.row_count < job.row_count {
            if cx.is_cancelled() {
                return Err("stopped".into());
            }
            let end_index = job.row_count.min(done.row_count + PAGE_ROW_COUNT);
            let page = fetch_page(done.row_count..end_index).await;
            file.write_all(page.as_bytes()).await?;
            file.sync_data().await?;
            done = Checkpoint {
                row_count: end_index,
                byte_count: done.byte_count + page.len() as u64,
            };
            cx.save_checkpoint(&done).await?;
            cx.set_progress(done.row_count, job.row_count);
        }
        Ok(format!("/exports/{}/file.csv", cx.id()))
    }
}

/// Stands for a slow query.
async fn fetch_page(indexes: Range<u64>) -> String {
    tokio::time::sleep(Duration::from_millis(50)).await;
    indexes.map(|index| format!("{index},customer-{index}\n")).collect()
}

/// Another program can choose a job's id, so it must not be able to name a path.
pub fn get_file_path(output_directory: &Path, id: &str) -> io::Result<PathBuf> {
    if !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(io::Error::other("an export's id must be alphanumeric"));
    }
    Ok(output_directory.join(format!("{id}.csv")))
}
