//! Foreign entries: one entry field for each struct field, or one named field with the payload.
//!
//! Between Redis and serde such an entry is a [`Format::Fields`] payload: alternating names and
//! values as MessagePack strings, which Lua can unpack.

mod error;
mod read;
#[cfg(test)]
mod tests;
mod value;
mod write;

pub(super) use ackwell_store::format::push_string as push;
use bytes::Bytes;
pub(super) use read::decode;
pub(super) use value::decode_raw;
pub(super) use write::{encode, encode_raw};

use crate::{Error, ErrorKind, Format, Result};

/// Together with the headers, this stays within the limit of Lua's `unpack`.
const MAX_FIELDS: usize = 3_000;
const STR32: u8 = 0xdb;

/// Appends the bytes that `write` produces as one MessagePack string.
pub(super) fn push_with<T>(output: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    output.extend([STR32, 0, 0, 0, 0]);
    let start = output.len();
    let result = write(output);
    let length = (output.len() - start) as u32;
    output[start - 4..start].copy_from_slice(&length.to_be_bytes());
    result
}

/// An iterator over the names and values of a payload.
#[derive(Clone)]
pub(super) struct Pairs<'a>(pub &'a [u8]);

impl<'a> Pairs<'a> {
    #[inline]
    fn read_string(&mut self) -> Option<&'a [u8]> {
        let length = match *self.0.split_off_first()? {
            marker @ 0xa0..=0xbf => usize::from(marker & 0x1f),
            marker @ 0xd9..=STR32 => {
                let length_bytes = self.0.split_off(..1 << (marker - 0xd9))?;
                length_bytes.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
            }
            _ => return None,
        };
        self.0.split_off(..length)
    }
}

impl<'a> Iterator for Pairs<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.read_string()?, self.read_string()?))
    }
}

/// Returns the value of the last field named `field`.
pub(super) fn get_field(payload: Option<&(Format, Bytes)>, field: &str) -> Result<Bytes> {
    let value = payload.and_then(|(_, fields)| {
        let (_, value) = Pairs(fields).filter(|(name, _)| *name == field.as_bytes()).last()?;
        Some(fields.slice_ref(value))
    });
    value.ok_or_else(|| {
        Error::new(ErrorKind::Encoding, format!("The entry has no {field:?} field."))
    })
}
