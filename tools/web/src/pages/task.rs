//! One task: what it failed on, how to run it again, and what each attempt printed.

use chunkmill_mapreduce::{AttemptLog, FailedInput, JobReport, JobState};
use chunkmill_mapreduce_master::history::timeline::AttemptState;
use chunkmill_mapreduce_protocol::failure::{CLIENT_LINE_PREFIX, STDERR_HEADING};
use chunkmill_mapreduce_server::overview::JobDetails;
use chunkmill_mapreduce_state::ids::TaskId;
use maud::{Markup, html};

use super::components::{badge, card, command, empty, path_link};
use super::frame::HtmlPage;
use super::job_heading;
use crate::names::{name, prose, shell_word};
use crate::text::{ms, number, span};

pub fn task(report: &JobReport, details: &JobDetails, task: TaskId, attempts: &[AttemptLog]) -> HtmlPage {
    let lanes = details.timeline.iter().flat_map(|timeline| &timeline.chart.lanes);
    let lost =
        lanes.filter(|(_, lane)| lane.bars.iter().any(|bar| bar.task == task && bar.state == AttemptState::Lost));
    let mut failed = attempts.iter().rev().filter(|log| log.outcome.starts_with("failed"));
    // Only the last attempt searches for the record, and a backup may have started after it.
    let has_record = |log: &&AttemptLog| log.failed_input.as_ref().is_some_and(|input| input.record.is_some());
    let failure = failed.clone().find(has_record).or_else(|| failed.next());
    // The job's error outlives the logs, which stay on one master.
    let job_error = report.error.as_deref().filter(|_| report.failed_task == Some(task.to_string()));
    let error = match failure {
        Some(log) => Some(without_repeats(log.error.as_deref().or(job_error).unwrap_or(outcome(log).1), log)),
        None => job_error.map(str::to_owned),
    };
    let has_succeeded = attempts.iter().any(|log| log.outcome == "succeeded");
    let state = match attempts.last() {
        _ if has_succeeded => badge("good", "succeeded"),
        _ if job_error.is_some() => badge("bad", "failed"),
        last => last.map(|log| outcome(log).0).unwrap_or_default(),
    };
    let summary = html! {
        @if let Some(error) = &error { div.alert.(if has_succeeded { "warn" } else { "bad" }) { pre { (prose(error)) } } }
        dl.facts {
            @if let Some(input) = failure.and_then(|log| log.failed_input.as_ref()) { (failed_input(input)) }
            (replay(report, task))
        }
    };
    let content = html! {
        (job_heading::heading(report, Some(details), "Tasks"))
        @for (node, _) in lost { p.alert.warn { "An attempt was lost with " (name(node)) ", and so was what it printed." } }
        (card(&task.to_string(), state, summary))
        (card("Standard error", "the end of it, latest attempt first", html! {
            @if attempts.is_empty() { (empty("No attempt of this task is on record.")) }
            @for (age, log) in attempts.iter().rev().enumerate() {
                (attempt(log, age == 0 || failure.is_some_and(|failure| std::ptr::eq(failure, log))))
            }
        }))
    };
    HtmlPage::new("Jobs", &format!("{task} of {}", report.name), content)
}

fn failed_input(FailedInput { file, offset, line, record, .. }: &FailedInput) -> Markup {
    html! {
        dt { "File" } dd #file { (path_link(file)) }
        @if let Some(line) = line { dt { "Line" } dd #line { (number(*line)) } }
        @if let Some(offset) = offset { dt { "Byte" } dd #byte { (number(*offset)) } }
        @if let Some(record) = record {
            dt { "Record" } dd #record { @if record.is_empty() { span.faint { "empty" } } @else { samp { (name(record)) } } }
        }
    }
}

fn replay(report: &JobReport, task: TaskId) -> Markup {
    html! {
        dt { "Run it again" }
        dd #replay {
            @if report.state == JobState::Killed { span.faint { "A killed job keeps neither program nor input." } }
            @else { (command(&format!("mapreduce replay {} {}", shell_word(&report.job), shell_word(&task.to_string())))) }
        }
    }
}

fn attempt(log: &AttemptLog, is_open: bool) -> Markup {
    let ((state, detail), text) = (outcome(log), printed(log));
    html! {
        details.attempt open[is_open] data-key={ (log.started_ms) " " (log.node) } {
            summary { b { "Attempt " (log.attempt) " on " (name(&log.node)) } span.faint { (span(ms(log.seconds))) } (state) }
            @if !detail.is_empty() { p.note { (prose(detail)) } }
            @if text.trim().is_empty() { p.note { "It printed nothing." } }
            @else { pre.log tabindex="0" { samp { (prose(text.trim_end())) } } }
        }
    }
}

/// A failure's message, without the record and the standard error, which the page gives in their own places.
fn without_repeats(message: &str, log: &AttemptLog) -> String {
    let (head, tail) = message.rsplit_once(STDERR_HEADING).unwrap_or((message, ""));
    let quoted =
        log.failed_input.as_ref().and_then(|input| input.record.as_ref()).map(|record| format!(": {record:?}"));
    let quotes_record =
        |line: &str| line.starts_with("Input: ") && quoted.as_ref().is_some_and(|it| line.ends_with(it));
    let hints = tail.lines().filter(|line| !line.is_empty() && !line.starts_with(' '));
    Vec::from_iter(head.lines().filter(|line| !quotes_record(line)).chain(hints)).join("\n")
}

/// What an attempt printed for people to read.
pub fn printed(log: &AttemptLog) -> String {
    log.text.split_inclusive('\n').filter(|line| !line.starts_with(CLIENT_LINE_PREFIX)).collect()
}

/// The outcome's first word as a badge, and the rest.
pub fn outcome(log: &AttemptLog) -> (Markup, &str) {
    let (word, detail) = log.outcome.split_once(": ").unwrap_or((&log.outcome, ""));
    let tone = match word {
        "succeeded" => "good",
        "running" => "busy",
        "failed" => "bad",
        _ => "quiet",
    };
    (badge(tone, word), detail)
}
