//! Deserializes an entry's fields as a struct or a map.

use std::collections::HashSet;

use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::error::{FieldError, RetryHint};
use super::value::{ReadMode, ValueDeserializer};
use super::{Pairs, push};
use crate::codec::{Limits, redact_values};
use crate::{Error, ErrorKind, Result};

/// Each attempt reads the whole entry.
const MAX_ATTEMPTS: usize = 64;

/// For `flatten` and tagged enums, serde buffers every value before it knows their types. Each
/// value is therefore read as text first, and as a literal if the type rejects the text.
pub(in crate::codec) fn decode<T: DeserializeOwned>(payload: &[u8], limits: Limits) -> Result<T> {
    let mut literals = Vec::new();
    loop {
        let entry =
            EntryDeserializer { pairs: Pairs(payload), value: &[], literals: &literals, limits };
        let error = match T::deserialize(entry) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        match error.0.hint {
            RetryHint::Value(address)
                if literals.len() < MAX_ATTEMPTS && !literals.contains(&address) =>
            {
                literals.push(address);
            }
            RetryHint::DuplicateField => {
                let deduplicated = deduplicate_fields(payload);
                if Pairs(&deduplicated).count() < Pairs(payload).count() {
                    return decode(&deduplicated, limits);
                }
                return Err(build_error(&error, payload));
            }
            _ => return Err(build_error(&error, payload)),
        }
    }
}

fn deduplicate_fields(payload: &[u8]) -> Vec<u8> {
    let pairs = Vec::from_iter(Pairs(payload));
    let mut seen = HashSet::new();
    let mut deduplicated = Vec::new();
    for (name, value) in pairs.into_iter().rev().filter(|(name, _)| seen.insert(*name)) {
        push(&mut deduplicated, name);
        push(&mut deduplicated, value);
    }
    deduplicated
}

fn build_error(error: &FieldError, payload: &[u8]) -> Error {
    let cause = redact_values(&error.0.cause, payload);
    let field =
        Pairs(payload).find(|(_, value)| error.0.hint == RetryHint::Value(value.as_ptr().addr()));
    let text = match field.map(|(name, _)| String::from_utf8_lossy(&name[..name.len().min(64)])) {
        Some(name) => format!("The field {name:?} does not decode: {cause}."),
        None => format!("The entry's fields do not decode: {cause}."),
    };
    Error::new(ErrorKind::Encoding, text)
}

struct EntryDeserializer<'de, 'a> {
    pairs: Pairs<'de>,
    /// The value of the most recently read name.
    value: &'de [u8],
    /// The addresses of the values to read as literals.
    literals: &'a [usize],
    limits: Limits,
}

impl<'de> Deserializer<'de> for EntryDeserializer<'de, '_> {
    type Error = FieldError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_map(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, FieldError> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for EntryDeserializer<'de, '_> {
    type Error = FieldError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, FieldError> {
        let Some((bytes, value)) = self.pairs.next() else { return Ok(None) };
        self.value = value;
        seed.deserialize(ValueDeserializer { bytes, mode: ReadMode::Text, limits: &self.limits })
            .map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, FieldError> {
        let is_literal = self.literals.contains(&self.value.as_ptr().addr());
        let mode = if is_literal { ReadMode::Literal } else { ReadMode::Text };
        let value = ValueDeserializer { bytes: self.value, mode, limits: &self.limits };
        seed.deserialize(value).map_err(|error| error.at_value(self.value))
    }
}
