//! The parts of a job's page that appear only when something went wrong.

use std::cmp::Reverse;

use chunkmill_mapreduce::JobReport;
use chunkmill_mapreduce_master::history::timeline::{AttemptChart, AttemptState, Bar, WorkerLoss};
use maud::{Markup, html};

use super::components::{badge, card};
use super::table::Column::{Badge, Name, Number, Text, Word};
use super::table::{row, table};
use crate::names::{name, prose};
use crate::text::{count, number, span, task_address};

const MAX_ROWS: usize = 20;

/// Failures come first, and among equals the latest.
pub fn attempts(job: &str, timeline: &AttemptChart) -> Markup {
    let bars = timeline.lanes.iter().flat_map(|(node, lane)| lane.bars.iter().map(move |bar| (node, bar)));
    let mut bars: Vec<_> =
        bars.filter(|(_, bar)| bar.state != AttemptState::Lost && timeline.stands_out(bar)).collect();
    bars.sort_by_key(|(_, bar)| (!matches!(bar.state, AttemptState::Failed(_)), Reverse(bar.end_ms)));
    let rows = bars.iter().take(MAX_ROWS).map(|(node, bar)| {
        let link = html! { a href=(task_address(job, bar.task)) { (bar.task) } };
        let outcome = prose(if let AttemptState::Failed(cause) = &bar.state { cause } else { bar.state.word() });
        let (start, length) = (span(bar.start_ms), span(bar.end_ms - bar.start_ms));
        row(format!("{} {}", bar.task, bar.start_ms), [&link, &label(bar), &name(node), &start, &length, &outcome])
    });
    let columns =
        [Name("Task"), Badge("Why listed"), Word("Node"), Number("Started at"), Number("Ran for"), Text("Outcome")];
    let aside = html! { @if bars.len() > MAX_ROWS { "the latest " (MAX_ROWS) } };
    html! { @if !bars.is_empty() { (card("Failures, stragglers and backups", aside, table(columns, rows))) } }
}

fn label(bar: &Bar) -> Markup {
    match bar.state {
        AttemptState::Failed(_) => badge("bad", "failed"),
        _ if bar.backup => badge("backup", "backup"),
        _ => badge("warn", "straggler"),
    }
}

pub fn workers(job: &str, losses: &[WorkerLoss]) -> Markup {
    let rows = losses.iter().rev().map(|loss| {
        let running = html! {
            @for task in &loss.tasks { a href=(task_address(job, task)) { (task) } " " }
            @if loss.running > loss.tasks.len() { "and " (loss.running - loss.tasks.len()) " more" }
            @if loss.running == 0 { span.faint { "nothing" } }
        };
        let node = html! { b { (name(&loss.node)) } };
        row(format!("{} {}", loss.node, loss.at_ms), [&node, &span(loss.at_ms), &number(loss.map_outputs), &running])
    });
    let columns = [Name("Node"), Number("Lost at"), Number("Map outputs lost"), Text("Was running")];
    html! { @if !losses.is_empty() { (card("Failed workers", "", table(columns, rows))) } }
}

pub fn skipped(report: &JobReport) -> Markup {
    let rows = report.skipped.iter().take(MAX_ROWS).enumerate().map(|(index, item)| {
        let what = html! {
            @if let Some(why) = &item.bad_file { "the whole file: " (prose(why)) }
            @else if let Some(key) = &item.key { "the key " code { (name(key)) } }
            @else { "the record at byte " (number(item.offset)) }
        };
        row(index, [&name(&item.file), &what])
    });
    let aside = count(report.skipped.len() as u64, "item");
    html! { @if !report.skipped.is_empty() { (card("Skipped", aside, table([Name("File"), Text("What")], rows))) } }
}
