//! The parts of a job's page that appear only when something went wrong.

use std::cmp::Reverse;

use chunkmill_mapreduce::JobReport;
use chunkmill_mapreduce_master::history::timeline::{AttemptChart, AttemptState, Bar, WorkerLoss};
use maud::{Markup, html};

use super::components::{badge, card, table};
use crate::text::{count, number, span, task_address};

const MAX_ROWS: usize = 20;

/// Failures come first, and among equals the latest.
pub fn attempts(job: &str, timeline: &AttemptChart) -> Markup {
    let bars = timeline.lanes.iter().flat_map(|(node, lane)| lane.bars.iter().map(move |bar| (node, bar)));
    let mut bars: Vec<_> =
        bars.filter(|(_, bar)| bar.state != AttemptState::Lost && timeline.stands_out(bar)).collect();
    bars.sort_by_key(|(_, bar)| (!matches!(bar.state, AttemptState::Failed(_)), Reverse(bar.end_ms)));
    let rows = html! {
        @for (node, bar) in bars.iter().take(MAX_ROWS) {
            tr {
                td { a href=(task_address(job, bar.task)) { (bar.task) } }
                td { (node) }
                td { (label(bar)) }
                td.n { (span(bar.start_ms)) }
                td.n { (span(bar.end_ms - bar.start_ms)) }
                td.text.wide { @if let AttemptState::Failed(cause) = &bar.state { (cause) } @else { (bar.state.word()) } }
            }
        }
    };
    let headings = ["Task", "Node", "Why listed", ">Started at", ">Ran for", "Outcome"];
    let aside = html! { @if bars.len() > MAX_ROWS { "the latest " (MAX_ROWS) } };
    html! { @if !bars.is_empty() { (card("Failures, stragglers and backups", aside, table(&headings, rows))) } }
}

fn label(bar: &Bar) -> Markup {
    match bar.state {
        AttemptState::Failed(_) => badge("bad", "failed"),
        _ if bar.backup => badge("backup", "backup"),
        _ => badge("warn", "straggler"),
    }
}

pub fn workers(job: &str, losses: &[WorkerLoss]) -> Markup {
    let rows = html! {
        @for loss in losses.iter().rev() {
            tr {
                td { b { (loss.node) } }
                td.n { (span(loss.at_ms)) }
                td.n { (number(loss.map_outputs)) }
                td.text.wide {
                    @for task in &loss.tasks { a href=(task_address(job, task)) { (task) } " " }
                    @if loss.running > loss.tasks.len() { "and " (loss.running - loss.tasks.len()) " more" }
                    @if loss.running == 0 { span.faint { "nothing" } }
                }
            }
        }
    };
    let headings = ["Node", ">Lost at", ">Map outputs lost", "Was running"];
    html! { @if !losses.is_empty() { (card("Failed workers", "", table(&headings, rows))) } }
}

pub fn skipped(report: &JobReport) -> Markup {
    let rows = html! {
        @for item in report.skipped.iter().take(MAX_ROWS) {
            tr {
                td.text { (item.file) }
                td.text {
                    @if let Some(why) = &item.bad_file { "the whole file: " (why) }
                    @else if let Some(key) = &item.key { "the key " code { (key) } }
                    @else { "the record at byte " (number(item.offset)) }
                }
            }
        }
    };
    let aside = count(report.skipped.len() as u64, "item");
    html! { @if !report.skipped.is_empty() { (card("Skipped", aside, table(&["File", "What"], rows))) } }
}
