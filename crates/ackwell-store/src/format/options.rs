//! Publish options.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::format::Lane;
use crate::format::job::JobOptions;
use crate::validation::{check, validate_name, validate_wait};
use crate::{Error, ErrorKind, Result};

const MAX_HEADERS: usize = 256;
const MAX_HEADER_BYTES: usize = 64 << 10;
const MAX_ID_BYTES: usize = 512;

/// Which messages go first when a group has a backlog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    /// Ahead of everything else.
    High,
    /// The default.
    #[default]
    Normal,
    /// Behind everything else, but with a small share of each worker, so it is never starved.
    Low,
}

impl Priority {
    #[doc(hidden)]
    pub fn lane(self) -> Lane {
        match self {
            Self::High => Lane::High,
            Self::Normal => Lane::Main,
            Self::Low => Lane::Low,
        }
    }
}

/// Its field names are part of the stored format, in follow-ups and schedules.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub id: Option<String>,
    /// The id is the user's, so a repeat of it is a duplicate.
    pub unique: bool,
    pub key: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub priority: Priority,
    pub due: Option<Due>,
    pub expires_in_ms: Option<u64>,
    /// A random token on a delayed follow-up that has the type and id of the message that published it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<String>,
    /// Set if the message is a job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Box<JobOptions>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Due {
    AfterMs(u64),
    AtMs(u64),
}

impl Options {
    pub fn set_header(&mut self, name: String, value: String) -> Result<()> {
        check("header name", &name, validate_name(&name))?;
        self.headers.insert(name, value);
        if self.headers.len() > MAX_HEADERS || self.size() > MAX_HEADER_BYTES {
            let text = format!("A message can have {MAX_HEADERS} headers, of 64 KiB in all.");
            return Err(Error::new(ErrorKind::TooLarge, text));
        }
        Ok(())
    }

    pub fn set_id(&mut self, id: String) -> Result<()> {
        check_id(&id)?;
        (self.id, self.unique) = (Some(id), true);
        Ok(())
    }

    pub fn set_key(&mut self, key: String) -> Result<()> {
        if key.len() > MAX_ID_BYTES {
            let text =
                format!("The key has {} bytes, over the limit of {MAX_ID_BYTES}.", key.len());
            return Err(Error::invalid(text));
        }
        self.key = Some(key);
        Ok(())
    }

    /// Returns the options of a job, for the setter `option_name`.
    pub fn get_job_options(&mut self, option_name: &str) -> Result<&mut JobOptions> {
        self.job.as_deref_mut().ok_or_else(|| {
            Error::invalid(format!(
                "`{option_name}` needs a job. Give the type an output, as in `output = ()`."
            ))
        })
    }

    /// Validates a debounce, and gives it its default maximum wait.
    pub(crate) fn finalize_debounce(&mut self) -> Result<()> {
        const DEFAULT_MAX_WAIT_FACTOR: u64 = 10;
        let Some(job) = &mut self.job else { return Ok(()) };
        let violation = match (job.debounce_ms, job.debounce_max_wait_ms) {
            (None, None) => return Ok(()),
            (None, Some(_)) => "`debounce_max_wait` needs `debounce`.",
            _ if !self.unique => "`debounce` needs an id. Put `#[message(id)]` on a field.",
            _ if self.due.is_some() => "`debounce` sets the due time, so remove `delay` or `at`.",
            (Some(quiet_ms), Some(max_ms)) if max_ms < quiet_ms => {
                "`debounce_max_wait` cannot be shorter than `debounce`."
            }
            (Some(quiet_ms), _) => {
                job.debounce_max_wait_ms.get_or_insert(quiet_ms * DEFAULT_MAX_WAIT_FACTOR);
                return Ok(());
            }
        };
        Err(Error::invalid(violation))
    }

    pub fn size(&self) -> usize {
        self.headers.iter().map(|(name, value)| name.len() + value.len()).sum()
    }
}

pub fn check_id(id: &str) -> Result<()> {
    match id.len() {
        1..=MAX_ID_BYTES => Ok(()),
        bytes => Err(Error::invalid(format!(
            "A message id must have 1 to {MAX_ID_BYTES} bytes, and this one has {bytes}."
        ))),
    }
}

/// Validates `wait`, and rounds it up so that no timer is early.
pub fn to_wait_ms(parameter_name: &str, wait: Duration) -> Result<u64> {
    check(parameter_name, wait, validate_wait(wait))?;
    Ok(wait.as_nanos().div_ceil(1_000_000) as u64)
}

/// Validates `time`, and returns it as Unix milliseconds, rounded up.
pub fn to_time_ms(time: SystemTime) -> Result<u64> {
    to_wait_ms("wait", time.duration_since(SystemTime::now()).unwrap_or_default())?;
    Ok(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().div_ceil(1_000_000) as u64)
}

/// The options of every way to publish, for a type with a `with` method.
#[doc(hidden)]
#[macro_export]
macro_rules! option_setters {
    (each) => {
        /// Sets a header, which handlers read with `Context::header`.
        pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.with(|options| options.set_header(name.into(), value.into()))
        }

        /// Delivers it no sooner than this long from now, by Redis's clock. At most 10 years.
        pub fn delay(self, delay: std::time::Duration) -> Self {
            use $crate::format::options::{Due, to_wait_ms};
            self.with(|options| {
                to_wait_ms("delay", delay).map(|ms| options.due = Some(Due::AfterMs(ms)))
            })
        }

        /// Delivers it no sooner than this time, by Redis's clock. A time in the past means now.
        pub fn at(self, time: std::time::SystemTime) -> Self {
            use $crate::format::options::{Due, to_time_ms};
            self.with(|options| to_time_ms(time).map(|ms| options.due = Some(Due::AtMs(ms))))
        }

        /// Sets its priority. A message with a key cannot have one while a group of its stream is
        /// ordered, since it would overtake others of that key.
        pub fn priority(self, priority: $crate::format::Priority) -> Self {
            self.with(|options| {
                options.priority = priority;
                Ok(())
            })
        }

        /// Makes it a dead letter if an attempt would start later than this long from now. A delay
        /// counts toward it.
        pub fn expires_in(self, time: std::time::Duration) -> Self {
            use $crate::format::options::to_wait_ms;
            self.with(|options| {
                to_wait_ms("expiry", time).map(|ms| options.expires_in_ms = Some(ms))
            })
        }
    };
    (one) => {
        $crate::option_setters!(each);

        /// Sets its id, instead of a `#[message(id)]` field. Publishing the same type and id again
        /// stores nothing, within the stream's id window and while the message waits on a delay.
        pub fn id(self, id: impl Into<String>) -> Self {
            self.with(|options| options.set_id(id.into()))
        }

        /// Runs a job once no publish of its id has come for `quiet_period`, with the latest payload.
        /// If the job is running, this queues one more run behind it. It is never a duplicate.
        pub fn debounce(self, quiet_period: std::time::Duration) -> Self {
            use $crate::format::options::to_wait_ms;
            self.with(|options| {
                let quiet_ms = to_wait_ms("debounce", quiet_period)?;
                options.get_job_options("debounce")?.debounce_ms = Some(quiet_ms);
                Ok(())
            })
        }

        /// The longest that later publishes can postpone a debounced job. Default: ten times the
        /// quiet period.
        pub fn debounce_max_wait(self, max_wait: std::time::Duration) -> Self {
            use $crate::format::options::to_wait_ms;
            self.with(|options| {
                let max_ms = to_wait_ms("debounce_max_wait", max_wait)?;
                options.get_job_options("debounce_max_wait")?.debounce_max_wait_ms = Some(max_ms);
                Ok(())
            })
        }
    };
}
