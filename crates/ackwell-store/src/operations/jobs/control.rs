//! What any client can do to a job.

use bytes::Bytes;

use super::decode_record;
use crate::format::StreamKeys;
use crate::format::job::{JobRecord, split_job_name};
use crate::redis::{Command, FromReply};
use crate::script::{Script, script};
use crate::{Result, Store};

static READ: Script = script!("jobs/read");
static CANCEL: Script = script!("jobs/cancel");
static RETRY_NOW: Script = script!("jobs/retry_now");
static SEND_SIGNAL: Script = script!("jobs/send_signal");

#[derive(Clone, Copy, Default)]
pub struct ReadJobRequest<'a> {
    /// The generation to read, if it has been replaced and its result is still kept.
    pub generation: Option<u64>,
    /// The channel to notify of each later change.
    pub watcher: Option<&'a str>,
    pub reads_output: bool,
    /// Whether to wait until no failover can undo what it read. That takes permission to write.
    pub is_durable: bool,
}

/// A record, as it was at `read_at_ms`.
pub struct StoredJob {
    pub name: String,
    pub record: JobRecord,
    pub read_at_ms: u64,
    pub output: Option<Bytes>,
}

/// A job, or a family of children, in one partition.
#[derive(Clone, Copy)]
pub struct JobTarget<'a> {
    pub partition: &'a StreamKeys,
    pub name: &'a str,
}

pub enum SignalResult {
    Stored,
    /// The job has this signal already, or its wait has timed out, or it has ended.
    Refused,
    JobNotFound,
    OverLimit,
}

impl Store {
    /// Returns the newest record among `names`, which are one id under a type and its aliases.
    pub async fn read_job(
        &self,
        partition: &StreamKeys,
        names: &[String],
        request: ReadJobRequest<'_>,
    ) -> Result<Option<StoredJob>> {
        let mut command = READ
            .call(partition.all())
            .optional_arg(request.generation)
            .optional_arg(request.watcher)
            .arg(u8::from(request.reads_output))
            .arg(u8::from(request.is_durable))
            .args(names);
        if request.is_durable {
            command = command.durable();
        }
        let reply: Option<(u64, String, Bytes, Option<Bytes>)> = self.run(&command).await?;
        let Some((read_at_ms, name, record, output)) = reply else { return Ok(None) };
        Ok(Some(StoredJob { name, record: decode_record(&record)?, read_at_ms, output }))
    }

    /// Returns the group that owns the job type `type_name`, once a worker has declared it.
    pub async fn find_job_owner(
        &self,
        partition: &StreamKeys,
        type_name: &str,
    ) -> Result<Option<String>> {
        let command = Command::new("HGET").key(&partition.get_part("meta"));
        self.run(&command.arg(format!("job:{type_name}"))).await
    }

    /// Cancels a job. With `unshared_generation`, it cancels only that generation, and only if no
    /// other publish has joined it. Returns whether it changed anything.
    pub async fn cancel_job(
        &self,
        target: JobTarget<'_>,
        unshared_generation: Option<u64>,
    ) -> Result<bool> {
        self.change_job(&CANCEL, target, |command| command.optional_arg(unshared_generation)).await
    }

    /// Ends a job's delay or backoff. Returns whether it had one.
    pub async fn retry_job_now(&self, target: JobTarget<'_>) -> Result<bool> {
        self.change_job(&RETRY_NOW, target, |command| command).await
    }

    pub async fn send_job_signal(
        &self,
        target: JobTarget<'_>,
        signal_name: &str,
        value: &Bytes,
    ) -> Result<SignalResult> {
        let add_signal = |command: Command| {
            command.arg(signal_name).with_transfer_bytes(value.len()).bytes(value.clone())
        };
        let result: String = self.change_job(&SEND_SIGNAL, target, add_signal).await?;
        Ok(match result.as_str() {
            "stored" => SignalResult::Stored,
            "missing" => SignalResult::JobNotFound,
            "limit" => SignalResult::OverLimit,
            _ => SignalResult::Refused,
        })
    }

    /// Durably runs a script with the keys of the group that owns the target's type. Its second
    /// argument is a random token, by which a resend gets the answer of the first call.
    pub(super) async fn change_job<T: FromReply>(
        &self,
        script: &'static Script,
        target: JobTarget<'_>,
        add_arguments: impl Fn(Command) -> Command,
    ) -> Result<T> {
        let (type_name, _) = split_job_name(target.name);
        let token = fastrand::u64(..);
        let mut is_repeat = false;
        loop {
            let command = match self.find_job_owner(target.partition, type_name).await? {
                Some(group) => script.call(target.partition.group(&group)?.all()),
                None => script.call(target.partition.all()),
            };
            match self.run(&add_arguments(command.arg(target.name).arg(token)).durable()).await {
                // The first worker has started it between the two calls.
                Err(error) if error.code() == Some("AWEARLY") && !is_repeat => is_repeat = true,
                result => return result,
            }
        }
    }
}
