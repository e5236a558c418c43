//! Inserts readings in batches of 100. A reading that the handler rejects fails alone, and so does
//! one that makes a whole insert fail.

use std::sync::Arc;

use ackwell::prelude::*;
use ackwell_testing::Harness;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "readings", name = "reading")]
struct Reading {
    sensor: u32,
    celsius: i32,
}

/// A fake table, which records the row count of each insert.
#[derive(Default)]
struct Table(Mutex<Vec<usize>>);

impl Table {
    async fn insert(&self, rows: &[&Reading]) -> Result<()> {
        ensure!(rows.iter().all(|row| row.sensor != 777), "a foreign key is violated");
        self.0.lock().await.push(rows.len());
        Ok(())
    }
}

#[derive(Handler)]
#[handler(message = Reading, group = "writers", batch = 100, batch_wait = "200ms", max_attempts = 1)]
struct Writer(Arc<Table>);

impl HandleBatch<Reading> for Writer {
    async fn handle_batch(&self, batch: &[Delivery<Reading>]) -> Outcome {
        let mut rows = Vec::new();
        for reading in batch {
            if reading.celsius < -273 {
                reading.fail(Failure::permanent("it is below absolute zero"));
            } else {
                rows.push(reading.message());
            }
        }
        Ok(self.0.insert(&rows).await?)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (mut harness, table) = (Harness::start().await?, Arc::new(Table::default()));
    let reading = |sensor| Reading { sensor, celsius: if sensor == 13 { -300 } else { 21 } };
    harness.client().publish_all(&Vec::from_iter((0..1000).map(reading))).await?;
    harness.run(Worker::new(harness.client()).handler(Writer(table.clone()))).await?;
    harness.drain().await?;

    let inserts = table.0.lock().await;
    println!("wrote {} rows in {} inserts", inserts.iter().sum::<usize>(), inserts.len());
    for letter in harness.dead_letters("readings", "writers").await? {
        println!("sensor {}: {}", letter.decode::<Reading>()?.sensor, letter.error());
    }
    Ok(())
}
