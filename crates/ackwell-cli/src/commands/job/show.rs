use std::time::SystemTime;

use ackwell::inspect::{ChildCounts, JobDetails, JobStep, StepKind, StepState};
use anyhow::Result;
use serde::Serialize;
use serde_json::value::RawValue;

use super::selection::JobArgs;
use crate::Global;
use crate::show::job::{JobJson, format_progress, format_state};
use crate::show::message::Timestamp;
use crate::show::{self, List, format_count, format_time, print_line};

#[derive(Serialize)]
struct DetailsJson<'a> {
    #[serde(flatten)]
    record: JobJson<'a>,
    group: Option<&'a str>,
    has_next_run: bool,
    output: Option<Box<RawValue>>,
    /// Why the output has no JSON form.
    #[serde(skip_serializing_if = "Option::is_none")]
    output_error: Option<String>,
    waits_for: Vec<&'a str>,
    steps: Vec<StepJson<'a>>,
}

#[derive(Serialize)]
struct StepJson<'a> {
    name: &'a str,
    kind: StepKind,
    state: StepState,
    started_at: Timestamp,
    finished_at: Option<Timestamp>,
    due_at: Option<Timestamp>,
    error: Option<&'a str>,
    children: Option<ChildCounts>,
}

pub async fn print_job(global: &Global, args: JobArgs) -> Result<()> {
    let details = args.to_lookup(&global.connect_inspector().await?).get_details().await?;
    if global.json {
        return show::print_json(&build_json(&details)?);
    }
    print_record(&details)?;
    print_attempts(&details)?;
    print_steps(&details.steps)
}

fn build_json(details: &JobDetails) -> Result<DetailsJson<'_>> {
    let (output, output_error) = match details.output_json() {
        Ok(output) => (output.map(RawValue::from_string).transpose()?, None),
        Err(error) => (None, Some(error.to_string())),
    };
    let awaited_steps = details.steps.iter().filter(|step| step.is_awaited);
    let steps = details.steps.iter().map(|step| StepJson {
        name: &step.name,
        kind: step.kind,
        state: step.state,
        started_at: Timestamp(step.started_at),
        finished_at: step.finished_at.map(Timestamp),
        due_at: step.due_at.map(Timestamp),
        error: step.error.as_deref(),
        children: step.children,
    });
    Ok(DetailsJson {
        record: JobJson::new(&details.status, details.partition),
        group: details.group.as_deref(),
        has_next_run: details.has_next_run,
        output,
        output_error,
        waits_for: awaited_steps.map(|step| step.name.as_str()).collect(),
        steps: steps.collect(),
    })
}

fn print_record(details: &JobDetails) -> Result<()> {
    let status = &details.status;
    let to_text = |time: Option<SystemTime>| time.map(format_time);
    let output =
        details.output_json().unwrap_or_else(|error| Some(format!("(unreadable) {error}")));
    let mut fields = vec![
        ("id", Some(status.id().to_owned())),
        ("type", Some(status.type_name().to_owned())),
        ("state", Some(format_state(status))),
        ("progress", format_progress(status)),
        ("group", details.group.clone()),
        ("consumer", status.consumer().map(String::from)),
        ("published", Some(format_time(status.published_at()))),
        ("started", to_text(status.started_at())),
        ("due", to_text(status.due_at())),
        ("finished", to_text(status.finished_at())),
        ("next run", details.has_next_run.then(|| "queued by a debounced publish".into())),
    ];
    let awaited_steps = details.steps.iter().filter(|step| step.is_awaited);
    fields.extend(awaited_steps.map(|step| ("waits for", Some(describe_wait(step)))));
    for (index, line) in status.error().unwrap_or_default().lines().enumerate() {
        fields.push((if index == 0 { "error" } else { "" }, Some(line.to_owned())));
    }
    fields.push(("output", output));
    for (name, value) in fields {
        if let Some(value) = value {
            print_line(format_args!("{name:11}{value}"))?;
        }
    }
    Ok(())
}

fn describe_wait(step: &JobStep) -> String {
    format!("{} {:?}: {}", step.kind, step.name, describe_step(step))
}

fn describe_step(step: &JobStep) -> String {
    if let Some(children) = step.children {
        return format!(
            "{} succeeded, {} failed and {} cancelled, of {}{}",
            format_count(children.succeeded),
            format_count(children.failed),
            format_count(children.cancelled),
            format_count(children.total),
            if children.is_spawned { "" } else { " spawned so far" }
        );
    }
    match (step.state, step.due_at) {
        (StepState::Started, Some(due_at)) => format!("until {}", format_time(due_at)),
        _ => step.error.clone().unwrap_or_default(),
    }
}

fn print_attempts(details: &JobDetails) -> Result<()> {
    let attempts = details.status.attempts();
    if attempts.is_empty() {
        return Ok(());
    }
    print_line("")?;
    let mut list = List::new(false, ["ATTEMPT ENDED", "CONSUMER", "ERROR"]);
    for attempt in attempts {
        let ended_at = format_time(attempt.ended_at());
        list.push(&(), || [ended_at, attempt.consumer().into(), attempt.error().into()])?;
    }
    list.finish("")
}

fn print_steps(steps: &[JobStep]) -> Result<()> {
    if steps.is_empty() {
        return Ok(());
    }
    print_line("")?;
    let mut list = List::new(false, ["STEP", "KIND", "STATE", "STARTED", "FINISHED", "DETAIL"]);
    for step in steps {
        let state = match step.state {
            StepState::Started => "started",
            StepState::Succeeded => "succeeded",
            StepState::Failed => "failed",
            StepState::TimedOut => "timed out",
        };
        list.push(&(), || {
            [
                step.name.clone(),
                step.kind.to_string(),
                state.into(),
                format_time(step.started_at),
                step.finished_at.map_or("-".into(), format_time),
                describe_step(step),
            ]
        })?;
    }
    list.finish("")
}
