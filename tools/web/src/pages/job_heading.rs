//! The top of every page about one job: its name, its state, where it comes from, and the tabs.

use chunkmill_mapreduce::{JobReport, JobState};
use chunkmill_mapreduce_protocol::workflow::{Workflow, WorkflowKind};
use chunkmill_mapreduce_server::overview::JobDetails;
use maud::{Markup, html};

use super::jobs;
use crate::names::name;
use crate::text::{moment, ms, span};

/// There are no tabs for a visitor who may not see the `details`.
pub fn heading(report: &JobReport, details: Option<&JobDetails>, current: &str) -> Markup {
    let workflow = details.and_then(|details| details.spec.options.workflow.as_ref());
    let tabs = [("Overview", ""), ("Tasks", "/tasks")].into_iter().chain(workflow.map(|_| ("Graph", "/graph")));
    html! {
        div.title { h1 { (name(&report.name)) } (jobs::state(report.state, report.waiting_for.is_some())) }
        p.subtitle {
            span { (report.job) " · submitted by " (name(&report.owner)) " at " time datetime=(report.submitted) { (moment(&report.submitted)) } } " · "
            span { @if report.state == JobState::Running { "running for " } @else { "took " } (span(ms(report.seconds))) }
            @if let Some(workflow) = workflow { br; (origin(workflow)) }
        }
        @if details.is_some() {
            nav.tabs aria-label="This job" {
                @for (label, path) in tabs {
                    a href={ "/jobs/" (report.job) (path) } aria-current=[(label == current).then_some("page")] { (label) }
                }
            }
        }
    }
}

fn origin(workflow: &Workflow) -> Markup {
    match workflow.kind {
        WorkflowKind::Pipeline => {
            html! { "Stage " b { (name(&workflow.step)) } " of the pipeline " (name(&workflow.name)) }
        }
        WorkflowKind::Python => html! {
            "From Python, at " code { (name(workflow.call_site.as_deref().unwrap_or(&workflow.name))) }
        },
    }
}
