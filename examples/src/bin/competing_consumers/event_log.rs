//! The workers' event log. They all append to one file, which survives a kill.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// A worker started a range or, if there is a count, finished it.
#[derive(Serialize, Deserialize)]
pub struct Event {
    pub worker: String,
    pub from: u32,
    pub primes: Option<usize>,
}

pub struct EventLog(NamedTempFile);

impl EventLog {
    pub fn new() -> Result<Self> {
        Ok(Self(NamedTempFile::new()?))
    }

    /// A handle to use as a worker's standard output.
    pub fn open_writer(&self) -> Result<File> {
        Ok(File::options().append(true).open(&self.0)?)
    }

    /// The worker that first finished each range, and its count, by the range's start.
    pub fn list_finished(&self) -> Result<BTreeMap<u32, (String, usize)>> {
        let mut finished = BTreeMap::new();
        for Event { worker, from, primes } in self.read_events()? {
            if let Some(primes) = primes {
                finished.entry(from).or_insert((worker, primes));
            }
        }
        Ok(finished)
    }

    /// The ranges that a worker has started and not finished.
    pub fn list_unfinished(&self, worker: &str) -> Result<BTreeSet<u32>> {
        let mut unfinished = BTreeSet::new();
        for event in self.read_events()?.iter().filter(|event| event.worker == worker) {
            match event.primes {
                None => unfinished.insert(event.from),
                Some(_) => unfinished.remove(&event.from),
            };
        }
        Ok(unfinished)
    }

    fn read_events(&self) -> Result<Vec<Event>> {
        let text = fs::read_to_string(&self.0)?;
        let complete_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        complete_lines.map(|line| Ok(serde_json::from_str(line)?)).collect()
    }
}
