//! A sliding window of decoded text, which tracks its line and column.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail};
use encoding_rs::{Decoder, DecoderResult, UTF_8};

const READ_BYTES: usize = 64 << 10;

/// Decodes UTF-8, or UTF-16 with a byte order mark.
pub struct TextBuffer<'a> {
    source: BufReader<Box<dyn Read + 'a>>,
    /// `None` after the end of `source`.
    decoder: Option<Decoder>,
    text: String,
    consumed_bytes: usize,
    /// The line of the first unread character, from 1.
    pub line: usize,
    /// The number of bytes before that character in its line.
    pub column: usize,
}

impl<'a> TextBuffer<'a> {
    pub fn new(source: impl Read + 'a) -> Self {
        Self {
            source: BufReader::with_capacity(READ_BYTES, Box::new(source)),
            decoder: Some(UTF_8.new_decoder()),
            text: String::new(),
            consumed_bytes: 0,
            line: 1,
            column: 0,
        }
    }

    pub fn get_unread(&self) -> &str {
        &self.text[self.consumed_bytes..]
    }

    pub fn consume(&mut self, byte_count: usize) {
        let consumed = &self.text[self.consumed_bytes..][..byte_count];
        self.line += consumed.matches('\n').count();
        self.column = match consumed.rfind('\n') {
            Some(index) => byte_count - index - 1,
            None => self.column + byte_count,
        };
        self.consumed_bytes += byte_count;
    }

    /// Reads until the unread text has doubled, which keeps repeated parsing of a long value
    /// linear. Returns `false` if the source has no more text.
    pub fn fill(&mut self) -> Result<bool> {
        self.text.drain(..self.consumed_bytes);
        self.consumed_bytes = 0;
        let initial_length = self.text.len();
        while self.text.len() <= 2 * initial_length
            && let Some(decoder) = &mut self.decoder
        {
            let bytes = self.source.fill_buf().context("Cannot read the input")?;
            let is_last = bytes.is_empty();
            let capacity = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
            self.text.reserve(capacity.unwrap_or(READ_BYTES));
            let (result, read_count) =
                decoder.decode_to_string_without_replacement(bytes, &mut self.text, is_last);
            if let DecoderResult::Malformed(..) = result {
                let line = self.line + self.text.matches('\n').count();
                bail!("Line {line} is not UTF-8. Save the file as UTF-8.");
            }
            self.source.consume(read_count);
            if is_last {
                self.decoder = None;
            }
        }
        Ok(self.text.len() > initial_length)
    }

    /// Consumes JSON whitespace, and the byte order marks that concatenated files leave behind.
    /// Returns the next character, or `None` at the end.
    pub fn skip_whitespace(&mut self) -> Result<Option<char>> {
        loop {
            let unread = self.get_unread();
            let trimmed = unread.trim_start_matches([' ', '\t', '\r', '\n', '\u{feff}']);
            let next = trimmed.chars().next();
            self.consume(unread.len() - trimmed.len());
            if next.is_some() || !self.fill()? {
                return Ok(next);
            }
        }
    }
}
