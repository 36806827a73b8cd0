//! Prints a pipeline's events as they happen, and its report at the end.

use std::collections::BTreeMap;
use std::fmt::Display;

use chunkmill_common::units::count;
use chunkmill_pipeline::{PipelineEvent, PipelineReport, StageError, StageOutcome, StageReport};
use serde_json::json;

use crate::cli::{Progress, Stdout, note, print_json, table};
use crate::mapreduce::runner::Runner;
use crate::mapreduce::summary;

/// A progress bar, and the messages above it.
pub struct LiveDisplay<'a> {
    runner: &'a Runner,
    progress: Progress,
    /// How far each running stage is.
    running: BTreeMap<String, String>,
}

impl<'a> LiveDisplay<'a> {
    pub fn new(runner: &'a Runner, stages: usize) -> Self {
        let progress = Progress::new(Some(stages as u64), "{bar:15} {pos}/{len} stages  {wide_msg}");
        Self { runner, progress, running: BTreeMap::new() }
    }

    pub fn show(&mut self, event: PipelineEvent) {
        match event {
            PipelineEvent::Started { stage, job } => self.say(format_args!("stage {stage}: {job} started")),
            PipelineEvent::Warning { stage, message } => self.say(format_args!("warning: stage {stage}: {message}")),
            PipelineEvent::Progress { stage, report } => {
                self.running.insert(stage.to_owned(), summary::progress(report));
            }
            PipelineEvent::Ended { stage, outcome } => {
                if let StageOutcome::Failed(error) = outcome {
                    self.say(format_args!("error: stage {stage}: {}", explain(self.runner, error)));
                }
                self.running.remove(stage);
                self.progress.inc(1);
            }
        }
        let parts: Vec<_> = self.running.iter().map(|(name, progress)| format!("{name}: {progress}")).collect();
        self.progress.set_message(parts.join("; "));
    }

    fn say(&self, message: impl Display) {
        self.progress.suspend(|| note(message));
    }
}

/// The error, with the commands that tell more.
fn explain(runner: &Runner, error: &StageError) -> String {
    match error {
        StageError::Job(report) => runner.failure(report),
        StageError::Lost { job, error } => format!("{:#}", runner.lost(job, error.clone())),
        StageError::Submit(_) | StageError::KillUnconfirmed { .. } => error.to_string(),
    }
}

pub fn print_report(runner: &Runner, report: &PipelineReport, json: bool) -> anyhow::Result<()> {
    if json {
        let stages = Vec::from_iter(report.stages.iter().map(|stage| document(runner, stage)));
        return print_json(&json!({ "stages": stages }));
    }
    let row = |StageReport { name, outcome }: &StageReport| {
        let remark = remark(outcome);
        let details: Vec<_> = outcome.job_id().into_iter().chain([remark.as_str()]).collect();
        [name.clone(), state(outcome).replace('-', " "), details.join("  ")]
    };
    Ok(table(b"<<<", report.stages.iter().map(row)).lines().try_for_each(|line| Stdout::line(line.trim_end()))?)
}

fn document(runner: &Runner, StageReport { name, outcome }: &StageReport) -> serde_json::Value {
    let error = match outcome {
        StageOutcome::Failed(error) => {
            let of_job = outcome.job_report().and_then(|report| report.error.clone());
            Some(of_job.unwrap_or_else(|| explain(runner, error)))
        }
        _ => None,
    };
    json!({ "name": name, "state": state(outcome), "job": outcome.job_id(), "error": error })
}

fn state(outcome: &StageOutcome) -> &'static str {
    match outcome {
        StageOutcome::Succeeded(_) => "succeeded",
        StageOutcome::Unchanged => "unchanged",
        StageOutcome::Failed(_) => "failed",
        StageOutcome::WouldRun | StageOutcome::Blocked { .. } | StageOutcome::Cancelled => "not-run",
    }
}

/// What the stage's job did, or why the stage has none.
fn remark(outcome: &StageOutcome) -> String {
    match (outcome, outcome.job_report()) {
        (_, Some(report)) => {
            let work = format!("{}, {}", summary::elapsed(report.seconds), summary::tasks(report));
            let work = match report.skipped.len() {
                0 => work,
                skipped => format!("{work}, {} skipped", count(skipped as u64, "bad input")),
            };
            let reasons = summary::rerun_reasons(report).unwrap_or_default();
            reasons.lines().fold(work, |remark, reason| format!("{remark}; ran {reason}"))
        }
        (StageOutcome::WouldRun, _) => "would run".to_owned(),
        (StageOutcome::Blocked { by }, _) => format!("waits for {by}"),
        _ => String::new(),
    }
}
