//! The list of jobs, and its search.

use chunkmill_mapreduce::{JobReport, JobState};
use chunkmill_mapreduce_master::history::timeline::Flow;
use chunkmill_mapreduce_protocol::scheduler_status::SchedulerStatus;
use chunkmill_mapreduce_server::overview::{JobCounts, ListedJob};
use maud::{Markup, html};
use serde::Deserialize;

use super::components::{badge, choice, empty, meter, paged_card, pager, search_form};
use super::frame::HtmlPage;
use super::table::Column::{Badge, Gauge, Name, Number, Word};
use super::table::{row, table};
use crate::names::name;
use crate::text::{address, clipped, moment, ms, number, size, span};

const STATES: [(&str, &str); 5] =
    [("", "Any state"), ("running", "Running"), ("succeeded", "Succeeded"), ("failed", "Failed"), ("killed", "Killed")];
const OWNERS: [(&str, &str); 2] = [("", "Anyone's"), ("me", "Mine")];

/// The query of the list's address.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JobSearch {
    pub q: String,
    state: String,
    owner: String,
    pub from: usize,
}

impl JobSearch {
    pub fn state(&self) -> Option<JobState> {
        let states = [JobState::Running, JobState::Succeeded, JobState::Failed, JobState::Killed];
        states.into_iter().find(|state| state.to_string() == self.state)
    }

    pub fn is_own_only(&self) -> bool {
        self.owner == "me"
    }
}

/// `total` jobs match the search, and `jobs` are those on this page.
pub fn jobs(
    counts: JobCounts,
    search: &JobSearch,
    total: usize,
    jobs: &[ListedJob],
    scheduler: &SchedulerStatus,
) -> HtmlPage {
    let JobSearch { q, state, owner, from } = search;
    let page = |from: usize| {
        address("/jobs", [("q", q.as_str()), ("state", state), ("owner", owner), ("from", &from.to_string())])
    };
    let choices = html! { (choice("state", "State", state, &STATES)) (choice("owner", "Owner", owner, &OWNERS)) };
    let is_narrowed = !q.is_empty() || search.state().is_some() || search.is_own_only() || *from > 0;
    let found = html! {
        @if jobs.is_empty() && is_narrowed { (empty(html! { "No job matches. " a href="/jobs" { "Show all jobs" } })) }
        @else { (list(jobs, scheduler)) }
    };
    let content = html! {
        div.title { h1 { "Jobs" } }
        p.subtitle { (state_counts(counts)) }
        (search_form("/jobs", "Name, id, user or output", q, choices))
        (paged_card("Running, then newest first", &pager(*from, total, page), found))
    };
    HtmlPage::new("Jobs", "Jobs", content)
}

pub fn state_counts(JobCounts { running, succeeded, failed, killed, .. }: JobCounts) -> Markup {
    html! { (running) " running · " (succeeded) " succeeded · " (failed) " failed · " (killed) " killed" }
}

/// A listed job's report does not say why it waits.
pub fn waiting_for<'a>(report: &JobReport, scheduler: &'a SchedulerStatus) -> Option<&'a str> {
    let waiting = scheduler.waiting.iter().find(|waiting| waiting.job == report.job);
    waiting.filter(|_| report.state == JobState::Running).map(|waiting| waiting.waiting_for.as_str())
}

pub fn tone(state: JobState, waits: bool) -> &'static str {
    match state {
        JobState::Running if waits => "warn",
        JobState::Running => "busy",
        JobState::Succeeded => "good",
        JobState::Failed => "bad",
        _ => "quiet",
    }
}

pub fn state(state: JobState, waits: bool) -> Markup {
    badge(tone(state, waits), if waits { "waiting".to_owned() } else { state.to_string() })
}

pub fn link(report: &JobReport) -> Markup {
    html! { a href={ "/jobs/" (report.job) } { b { (name(&clipped(&report.name))) } div.faint { (report.job) } } }
}

pub fn list(jobs: &[ListedJob], scheduler: &SchedulerStatus) -> Markup {
    if jobs.is_empty() {
        return empty(html! { "No jobs. Try " code { "mapreduce run wordcount --input /books --output /counts" } "." });
    }
    let progress = |class, done: u32, all: u32| {
        html! { @if all > 0 { (meter(class, done.into(), all.into())) div.faint { (number(done)) " / " (number(all)) } } }
    };
    let rows = jobs.iter().map(|ListedJob { report, is_whole }| {
        let state = state(report.state, waiting_for(report, scheduler).is_some());
        let maps = progress("map", report.maps_done, report.maps);
        let reduces = progress("reduce", report.reduces_done, report.reduces);
        let input = html! { @if *is_whole { (size(Flow::Input.read(&report.counters))) } };
        let (time, submitted) = (span(ms(report.seconds)), html! { span.faint { (moment(&report.submitted)) } });
        row(&report.job, [&link(report), &state, &name(&report.owner), &maps, &reduces, &input, &time, &submitted])
    });
    let columns = [
        Name("Job"),
        Badge("State"),
        Word("User"),
        Gauge("Maps"),
        Gauge("Reduces"),
        Number("Input"),
        Number("Time"),
        Number("Submitted"),
    ];
    table(columns, rows)
}
