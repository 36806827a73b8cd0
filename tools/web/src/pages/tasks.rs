//! A job's attempts, a page of tasks at a time, and what one task printed.

use chunkmill_mapreduce::AttemptLog;
use chunkmill_mapreduce_master::history::timeline::AttemptState;
use chunkmill_mapreduce_server::overview::JobView;
use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};
use maud::{Markup, html};

use super::HtmlPage;
use super::components::{badge, card, empty, pager, table};
use crate::text::{clipped, ms, span, task_address};

pub fn tasks(JobView { report, .. }: &JobView, first: TaskId, attempts: &[AttemptLog]) -> HtmlPage {
    let address = |task: TaskId| format!("/jobs/{}/tasks?from={task}", report.job);
    let total = match first.kind {
        TaskKind::Map => report.maps as usize,
        TaskKind::Reduce => report.reduces as usize,
        // The report does not count plan tasks, so a full page is assumed to have a next one.
        TaskKind::Plan => {
            attempts.last().and_then(|log| log.task.parse().ok()).map_or(0, |last: TaskId| last.index() + 2)
        }
    };
    let rows = html! {
        @for log in attempts {
            tr {
                td { a href=(task_address(&report.job, &log.task)) { (log.task) } }
                td.n { (log.attempt) }
                td { (log.node) }
                td { (outcome(log).0) }
                td.n { (span(ms(log.seconds))) }
                td.text.wide { @match outcome(log).1 {
                    "" => samp { (log.text.trim_end().lines().last().unwrap_or_default()) },
                    detail => (clipped(detail)),
                } }
            }
        }
    };
    let headings = ["Task", ">Attempt", "Node", "Outcome", ">Ran for", "Last words"];
    let list =
        if attempts.is_empty() { empty("No attempt of these tasks is on record.") } else { table(&headings, rows) };
    let content = html! {
        div.title { h1 { a href={ "/jobs/" (report.job) } { (report.name) } span.faint { " / " } "tasks" } }
        nav.tabs {
            @for of in [TaskKind::Map, TaskKind::Reduce, TaskKind::Plan] {
                a href=(address(TaskId { kind: of, number: 0 })) aria-current=[(of == first.kind).then_some("page")] { (of.word()) }
            }
        }
        (card("Attempts", pager(first.index(), total, |from| address(TaskId { number: from as u32, ..first })), list))
    };
    HtmlPage::new("Jobs", &format!("Tasks of {}", report.name), content)
}

pub fn task(JobView { report, timeline, .. }: &JobView, task: TaskId, attempts: &[AttemptLog]) -> HtmlPage {
    let lanes = timeline.iter().flat_map(|timeline| &timeline.chart.lanes);
    let lost =
        lanes.filter(|(_, lane)| lane.bars.iter().any(|bar| bar.task == task && bar.state == AttemptState::Lost));
    let content = html! {
        div.title { h1 { a href={ "/jobs/" (report.job) } { (report.name) } span.faint { " / " } (task) } }
        p.subtitle { "The end of each attempt's standard error" }
        @for (node, _) in lost { p.alert.warn { "An attempt was lost with " (node) ", and so was what it printed." } }
        @if attempts.is_empty() { (card("Attempts", "", empty("No attempt of this task is on record."))) }
        @for log in attempts {
            @let (state, detail) = outcome(log);
            (card(&format!("Attempt {} on {}", log.attempt, log.node), html! { span { (span(ms(log.seconds))) } (state) }, html! {
                @if !detail.is_empty() { p.note { (detail) } }
                @if log.text.is_empty() { (empty("It printed nothing.")) } @else { pre.log { (log.text) } }
            }))
        }
    };
    HtmlPage::new("Jobs", &format!("{task} of {}", report.name), content)
}

/// The outcome's first word as a badge, and the rest.
fn outcome(log: &AttemptLog) -> (Markup, &str) {
    let (word, detail) = log.outcome.split_once(": ").unwrap_or((&log.outcome, ""));
    let tone = match word {
        "succeeded" => "good",
        "running" => "busy",
        "failed" => "bad",
        _ => "quiet",
    };
    (badge(tone, word), detail)
}
