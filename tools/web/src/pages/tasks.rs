//! A job's attempts, a page of tasks at a time.

use chunkmill_mapreduce::{AttemptLog, JobReport};
use chunkmill_mapreduce_server::overview::JobDetails;
use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};
use maud::html;

use super::components::{ROWS, empty, page_links, paged_card, pager};
use super::frame::HtmlPage;
use super::table::Column::{Badge, Name, Number, Text, Word};
use super::table::{row, table};
use super::{job_heading, task};
use crate::names::{name, prose};
use crate::text::{clipped, ms, span, task_address};

const KINDS: [(TaskKind, &str); 3] =
    [(TaskKind::Map, "Maps"), (TaskKind::Reduce, "Reduces"), (TaskKind::Plan, "Plan tasks")];

pub fn tasks(report: &JobReport, details: &JobDetails, first: TaskId, attempts: &[AttemptLog]) -> HtmlPage {
    let address = |task: TaskId| format!("/jobs/{}/tasks?from={task}", report.job);
    let page = |from: usize| address(TaskId { number: from as u32, ..first });
    let pages = match first.kind {
        TaskKind::Map => pager(first.index(), report.maps as usize, page),
        TaskKind::Reduce => pager(first.index(), report.reduces as usize, page),
        // The report does not count plan tasks, so a full page is assumed to have a next one.
        TaskKind::Plan => {
            let (from, last) = (first.index(), attempts.last().and_then(|log| log.task.parse::<TaskId>().ok()));
            let next = last.map(|last| last.index() + 1).filter(|&next| next == from + ROWS);
            let starts = [(from > 0).then_some(0), (from > 0).then(|| from.saturating_sub(ROWS)), next, None];
            page_links("", starts.map(|start| start.map(page)))
        }
    };
    let rows = attempts.iter().map(|log| {
        let link = html! { a href=(task_address(&report.job, &log.task)) { (log.task) } };
        let (state, detail) = task::outcome(log);
        let last_words = match (detail, task::printed(log).trim_end().lines().last()) {
            ("", Some(line)) => html! { samp { (prose(&clipped(line))) } },
            _ => prose(&clipped(detail)),
        };
        let key = format!("{} {} {}", log.task, log.started_ms, log.node);
        row(key, [&link, &state, &log.attempt, &name(&log.node), &span(ms(log.seconds)), &last_words])
    });
    let columns =
        [Name("Task"), Badge("Outcome"), Number("Attempt"), Word("Node"), Number("Ran for"), Text("Last words")];
    let list =
        if attempts.is_empty() { empty("No attempt of these tasks is on record.") } else { table(columns, rows) };
    let content = html! {
        (job_heading::heading(report, Some(details), "Tasks"))
        nav.kinds aria-label="Kinds of task" {
            @for (kind, label) in KINDS {
                a href=(address(TaskId { kind, number: 0 })) aria-current=[(kind == first.kind).then_some("page")] { (label) }
            }
        }
        (paged_card("Attempts", &pages, list))
    };
    HtmlPage::new("Jobs", &format!("Tasks of {}", report.name), content)
}
