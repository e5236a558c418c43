//! The id and the key of each published message.

use std::collections::HashMap;

use ackwell::inspect::JsonMessage;
use anyhow::{Context, Result, bail};
use serde_json::value::RawValue;

/// The options that set each message's id and key.
#[derive(clap::Args)]
pub struct IdentityArgs {
    /// The message's id. Publishing it again stores nothing
    #[arg(long, group = "identifier", conflicts_with_all = ["file", "id_field"])]
    id: Option<String>,

    /// Take each id from this field, so that the command is safe to repeat
    #[arg(long, group = "identifier", value_name = "FIELD")]
    id_field: Option<String>,

    /// The key, which chooses the partition
    #[arg(long, conflicts_with = "key_field")]
    key: Option<String>,

    /// Take each key from this field
    #[arg(long, value_name = "FIELD")]
    key_field: Option<String>,
}

impl IdentityArgs {
    pub fn has_key(&self) -> bool {
        self.key.is_some() || self.key_field.is_some()
    }

    pub fn apply(&self, mut message: JsonMessage, json: &str) -> Result<JsonMessage> {
        let resolve = |literal: &Option<String>, name: &Option<String>| {
            name.as_ref().map_or(Ok(literal.clone()), |name| extract_field(json, name).map(Some))
        };
        if let Some(id) = resolve(&self.id, &self.id_field)? {
            message = message.id(id)?;
        }
        if let Some(key) = resolve(&self.key, &self.key_field)? {
            message = message.key(key)?;
        }
        Ok(message)
    }
}

/// Returns the field `name` as the application's `Display` would format it. Integers of any size stay exact.
fn extract_field(json: &str, name: &str) -> Result<String> {
    let fields: HashMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
    let value = fields.get(name).with_context(|| format!("It has no field {name:?}."))?.get();
    match serde_json::from_str(value) {
        Ok(text) => Ok(text),
        Err(_) if value.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()) => {
            Ok(value.to_owned())
        }
        Err(_) => bail!("Its field {name:?} is not a string or an integer."),
    }
}
