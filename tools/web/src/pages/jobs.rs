//! The list of jobs.

use chunkmill_mapreduce::{JobReport, JobState};
use chunkmill_mapreduce_master::history::timeline::Flow;
use chunkmill_mapreduce_server::overview::JobCounts;
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use maud::{Markup, html};

use super::HtmlPage;
use super::components::{badge, card, empty, meter, pager, table};
use crate::text::{clipped, moment, ms, number, size, span};

pub fn jobs(census: JobCounts, from: usize, reports: &[JsonEncoded<JobReport>]) -> HtmlPage {
    let total = census.running + census.succeeded + census.failed + census.killed;
    let pages = pager(from, total as usize, |from| format!("/jobs?from={from}"));
    let content = html! {
        div.title { h1 { "Jobs" } }
        p.subtitle { (state_counts(census)) }
        (card("Running, then newest first", pages, list(reports)))
    };
    HtmlPage::new("Jobs", "Jobs", content)
}

pub fn state_counts(JobCounts { running, succeeded, failed, killed, .. }: JobCounts) -> Markup {
    html! { span { (running) " running · " (succeeded) " succeeded · " (failed) " failed · " (killed) " killed" } }
}

pub fn state(state: JobState) -> Markup {
    let tone = match state {
        JobState::Running => "busy",
        JobState::Succeeded => "good",
        JobState::Failed => "bad",
        _ => "quiet",
    };
    badge(tone, state.to_string())
}

pub fn list(reports: &[JsonEncoded<JobReport>]) -> Markup {
    if reports.is_empty() {
        return empty(html! { "No jobs. Try " code { "mapreduce run wordcount --input /books --output /counts" } "." });
    }
    let progress = |class, done: u32, all: u32| {
        html! { td.gauge { (meter(class, done.into(), all.into())) div.faint { (number(done)) " / " (number(all)) } } }
    };
    let rows = html! {
        @for report in reports {
            tr {
                td.text { a href={ "/jobs/" (report.job) } { b { (clipped(&report.name)) } div.faint { (report.job) } } }
                td { (state(report.state)) }
                (progress("map", report.maps_done, report.maps))
                (progress("reduce", report.reduces_done, report.reduces))
                td.n { (size(Flow::Input.read(&report.counters))) }
                td.n { (span(ms(report.seconds))) }
                td.n { (report.owner) div.faint { (moment(&report.submitted)) } }
            }
        }
    };
    table(&["Job", "State", "Maps", "Reduces", ">Input", ">Time", ">Submitted"], rows)
}
