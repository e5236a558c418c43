use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use crate::event_log::{Batch, Record};
use crate::{Fault, Group, HandlerRun, MessageId, WorkflowEvent, WorkflowResult};

/// The recorded events of one layout.
#[derive(Clone, Default)]
pub struct History {
    pub(crate) batches: Vec<Batch>,
    pub(crate) stalls: Vec<(u32, Range<u64>)>,
    /// Every handler call that returned. Each worker's calls are sorted by end time.
    pub runs: Vec<HandlerRun>,
    /// The tasks that Redis held as dead letters at the end.
    pub dead_letters: HashSet<(Group, MessageId)>,
    /// The undeliverable follow-ups that Redis held as dead letters at the end, by publishing group.
    pub undeliverable_follow_ups: HashSet<(Group, MessageId)>,
    /// What producers and workers recorded of workflows.
    pub workflow_events: Vec<WorkflowEvent>,
    /// What the record of each confirmed workflow said at the end.
    pub workflow_results: HashMap<MessageId, WorkflowResult>,
    /// The faults, in injection order.
    pub faults: Vec<Fault>,
    /// The error that aborted the run, if any.
    pub failure: Option<String>,
}

impl History {
    /// Lists the undeliverable follow-ups of confirmed tasks that are not dead letters.
    pub(crate) fn list_lost_undeliverable(&self) -> Vec<(Group, MessageId)> {
        let confirmed_batches = self.batches.iter().filter(|batch| batch.is_confirmed);
        confirmed_batches
            .flat_map(|batch| {
                batch.sequence_numbers.clone().map(|number| MessageId(batch.producer, number))
            })
            .filter(|id| id.has_undeliverable_follow_up())
            .flat_map(|id| Group::TASK_GROUPS.map(|group| (group, id)))
            .filter(|follow_up| !self.undeliverable_follow_ups.contains(follow_up))
            .collect()
    }
}

/// Reads an event log incrementally.
pub struct EventLogReader {
    file: BufReader<File>,
    /// The start of a line that is still being written.
    line: Vec<u8>,
}

impl EventLogReader {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufReader::new(File::create_new(path)?), line: Vec::new() })
    }

    pub fn next_record(&mut self) -> io::Result<Option<Record>> {
        self.file.read_until(b'\n', &mut self.line)?;
        if self.line.last() != Some(&b'\n') {
            return Ok(None);
        }
        let record = serde_json::from_slice(&self.line)?;
        self.line.clear();
        Ok(Some(record))
    }
}
