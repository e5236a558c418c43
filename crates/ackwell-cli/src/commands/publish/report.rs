//! The output of `ackwell publish`.

use ackwell::Published;
use anyhow::Result;
use serde_json::json;

use crate::show::{self, List, format_quantity};

/// Counts what was published, and with `--json` prints each result as it arrives.
pub struct Report {
    json_lines: Option<List<0>>,
    /// A closed standard output must not stop the publishing, so its error is deferred.
    output_result: Result<()>,
    first_id: Option<String>,
    pub message_count: u64,
    duplicate_count: u64,
}

impl Report {
    pub fn new(is_json: bool) -> Self {
        Self {
            json_lines: is_json.then(|| List::new(true, [])),
            output_result: Ok(()),
            first_id: None,
            message_count: 0,
            duplicate_count: 0,
        }
    }

    pub fn add(&mut self, published: &Published) {
        self.message_count += 1;
        self.duplicate_count += u64::from(published.is_duplicate());
        self.first_id.get_or_insert_with(|| published.id().to_owned());
        if let Some(list) = &mut self.json_lines
            && self.output_result.is_ok()
        {
            let line = json!({ "id": published.id(), "duplicate": published.is_duplicate() });
            self.output_result = list.push(&line, || []);
        }
    }

    pub fn finish(self) -> Result<()> {
        self.output_result?;
        if let Some(list) = self.json_lines {
            return list.finish("");
        }
        let stored = format_quantity(self.message_count - self.duplicate_count, "message");
        show::print_line(match (self.first_id, self.message_count, self.duplicate_count) {
            (Some(id), 1, 0) => format!("Published {id}"),
            (_, _, 0) => format!("Published {stored}."),
            (_, _, duplicate_count) => {
                let duplicates = format_quantity(duplicate_count, "duplicate");
                format!("Published {stored}, and skipped {duplicates}.")
            }
        })
    }
}
