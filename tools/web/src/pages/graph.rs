//! The jobs of one run of a pipeline or a Python program, as a list with the graph drawn beside it.

use chunkmill_mapreduce::{JobReport, JobState};
use chunkmill_mapreduce_protocol::scheduler_status::SchedulerStatus;
use chunkmill_mapreduce_protocol::workflow::{Workflow, WorkflowKind};
use chunkmill_mapreduce_server::overview::{JobDetails, WorkflowJob};
use maud::{Markup, html};

use super::components::{ROWS, badge, meter, paged_card, pager};
use super::frame::HtmlPage;
use super::{job_heading, jobs};
use crate::charts::Lanes;
use crate::names::name;
use crate::text::{clipped, count, ms, number, span};
use crate::workflow::{self, Step};

const MAX_NEEDS_NAMED: usize = 8;

/// `all` has the workflow's jobs, oldest first. By default the page is the one with the job of `report`.
pub fn graph(
    report: &JobReport,
    details: &JobDetails,
    all: &[WorkflowJob],
    scheduler: &SchedulerStatus,
    from: Option<usize>,
) -> HtmlPage {
    let steps = workflow::steps(&Vec::from_iter(all.iter().map(|job| &*job.workflow)));
    let job_of = |step: &Step| step.job.map(|index| &all[index]);
    let own = steps.iter().position(|step| job_of(step).is_some_and(|it| it.job.report.job == report.job));
    let from = from.unwrap_or(own.unwrap_or(0) / ROWS * ROWS).min(steps.len());
    let shown = &steps[from..steps.len().min(from + ROWS)];
    let needs_on_page = |step: &Step| Vec::from_iter(step.needs.iter().filter_map(|need| need.checked_sub(from)));
    let lanes = Lanes::new(shown.iter().map(needs_on_page).collect());
    let Workflow { kind, name: title, .. } = details.spec.options.workflow.clone().unwrap_or_default();
    let label = |step: &Step| match kind {
        WorkflowKind::Pipeline => clipped(step.name),
        WorkflowKind::Python => format!("Step {}", clipped(step.name)),
    };
    let list = html! {
        ol.graph { @for (row, step) in shown.iter().enumerate() {
            @let job = job_of(step);
            @let waiting_for = job.and_then(|it| jobs::waiting_for(&it.job.report, scheduler));
            li data-key=(step.name) aria-current=[(own == Some(from + row)).then_some("true")] {
                div.lanes { (lanes.draw(row, job.map_or("absent", |it| jobs::tone(it.job.report.state, waiting_for.is_some())))) }
                div.step {
                    div.what {
                        (description(&label(step), job))
                        @if !step.needs.is_empty() { (reads(step.needs.iter().map(|&need| label(&steps[need])))) }
                        @if let Some(what) = waiting_for { div.faint { "Waiting for " (what) "." } }
                    }
                    @match job {
                        Some(it) => (progress(&it.job.report, waiting_for.is_some())),
                        None => div.outcome { (badge("quiet", if step.is_unchanged { "unchanged" } else { "not run" })) },
                    }
                }
            }
        } }
        @if shown.iter().any(|step| step.job.is_none() && !step.is_unchanged) {
            p.note { "A stage that has not run is waiting for another, was stopped by a failure, or needs no new run." }
        }
    };
    let pages = pager(from, steps.len(), |from| format!("/jobs/{}/graph?from={from}", report.job));
    let content = html! {
        (job_heading::heading(report, Some(details), "Graph"))
        (paged_card(&clipped(&title), &pages, list))
    };
    HtmlPage::new("Jobs", &format!("Graph of {}", clipped(&title)), content)
}

fn description(label: &str, job: Option<&WorkflowJob>) -> Markup {
    let Some(WorkflowJob { job, workflow }) = job else { return html! { b.faint { (name(label)) } } };
    html! {
        a href={ "/jobs/" (job.report.job) } { b { (name(label)) } " " span.faint { (job.report.job) } }
        @if let Some(operators) = &workflow.operators { div { samp { (name(operators)) } } }
        @if let Some(call_site) = &workflow.call_site {
            div.faint { "for " (name(call_site.rsplit('/').next().unwrap_or_default())) }
        }
    }
}

/// The edges in words, which also covers those from another page.
fn reads(needs: impl ExactSizeIterator<Item = String>) -> Markup {
    let more = needs.len().saturating_sub(MAX_NEEDS_NAMED);
    html! {
        div.faint.reads {
            "reads "
            @for (index, need) in needs.take(MAX_NEEDS_NAMED).enumerate() { @if index > 0 { ", " } (name(&need)) }
            @if more > 0 { " and " (more) " more" }
        }
    }
}

fn progress(report: &JobReport, waits: bool) -> Markup {
    let tasks = u64::from(report.maps) + u64::from(report.reduces);
    let done = u64::from(report.maps_done) + u64::from(report.reduces_done);
    html! {
        div.progress {
            (meter(if report.state == JobState::Succeeded { "reduce" } else { "map" }, done, tasks))
            div.faint { (number(done)) " / " (count(tasks, "task")) " · " (span(ms(report.seconds))) }
        }
        div.outcome { (jobs::state(report.state, waits)) }
    }
}
