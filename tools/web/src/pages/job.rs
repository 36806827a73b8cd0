//! One job: how far it is, how it went, and where the time and the bytes went.

use chunkmill_mapreduce::{Attempts, JobReport, JobState};
use chunkmill_mapreduce_master::history::timeline::{Flow, JobTimeline};
use chunkmill_mapreduce_server::overview::JobView;
use chunkmill_streaming::Script;
use maud::{Markup, html};

use super::components::{card, empty, meter, table, tile};
use super::{HtmlPage, failures, jobs};
use crate::charts;
use crate::text::{clipped, count, file_address, moment, ms, number, size, span, task_address};

const MAX_INPUTS: usize = 10;

pub fn job(job: &JobView) -> HtmlPage {
    let report = &job.report;
    let content = html! {
        div.title { h1 { (report.name) } (jobs::state(report.state)) }
        p.subtitle {
            (report.job) " · submitted by " (report.owner) " at " (moment(&report.submitted)) " · "
            @if report.state == JobState::Running { "running for " } @else { "took " } (span(ms(report.seconds)))
        }
        @if let Some(error) = &report.error {
            div.alert.bad {
                pre { (error) }
                @if let Some(task) = &report.failed_task {
                    a href=(task_address(&report.job, task)) { "Standard error of " (task) }
                }
            }
        }
        @if let Some(what) = &report.waiting_for { p.alert.warn { "Waiting for " (what) "." } }
        @for warning in &report.warnings { p.alert.warn { (warning) } }
        (tiles(report))
        @match &job.timeline {
            Some(timeline) => (attempt_charts(report, timeline)),
            None => (card("Timeline", all_tasks(report), empty("No master that is up has a record of this job's attempts."))),
        }
        div.columns { (partitions(job)) (locality(report)) }
        (failures::skipped(report))
        div.columns { (counters(report)) (definition(job)) }
    };
    HtmlPage::new("Jobs", &report.name, content)
}

fn tiles(report: &JobReport) -> Markup {
    let progress = |label, class, done: u32, all: u32| {
        tile(label, html! { (number(done)) small { " / " (number(all)) } }, meter(class, done.into(), all.into()))
    };
    let flow = |label, flow: Flow, records| {
        let records = report.counter("task", records).max(0) as u64;
        tile(label, size(flow.read(&report.counters)), count(records, "record"))
    };
    let Attempts { failed, lost, backup, preempted, .. } = report.attempts;
    let extra: u64 = [failed, lost, backup, preempted].into_iter().map(u64::from).sum();
    html! {
        div.tiles {
            (progress("Maps", "map", report.maps_done, report.maps))
            (progress("Reduces", "reduce", report.reduces_done, report.reduces))
            (flow("Input", Flow::Input, "map_input_records"))
            (flow("Shuffled", Flow::Shuffle, "reduce_input_records"))
            (flow("Output", Flow::Output, "output_records"))
            (tile("Extra attempts", number(extra), format!("{failed} failed · {lost} lost · {backup} backup · {preempted} preempted")))
        }
    }
}

fn all_tasks(report: &JobReport) -> Markup {
    html! { a href={ "/jobs/" (report.job) "/tasks" } { "All tasks and their output" } }
}

fn attempt_charts(report: &JobReport, timeline: &JobTimeline) -> Markup {
    let ends = timeline.chart.lanes.values().flat_map(|lane| &lane.bars).map(|bar| bar.end_ms);
    let length_ms = ends.fold(ms(report.seconds), u64::max).max(1);
    html! {
        @if let Some(resumed_ms) = timeline.resumed_ms {
            p.alert.warn { "A new leader took this job over after " (span(resumed_ms)) ", so the charts may lack earlier attempts." }
        }
        div.columns.thirds { @for flow in Flow::ALL { (rate(timeline, flow, length_ms)) } }
        (card("Timeline", all_tasks(report), html! {
            @if timeline.chart.lanes.is_empty() { (empty("No attempt has started.")) }
            @else { (charts::timeline(&report.job, &timeline.chart, length_ms)) }
        }))
        (failures::attempts(&report.job, &timeline.chart))
        (failures::workers(&report.job, &timeline.losses))
    }
}

fn rate(timeline: &JobTimeline, flow: Flow, length_ms: u64) -> Markup {
    let (title, class) = match flow {
        Flow::Input => ("Input rate", "map"),
        Flow::Shuffle => ("Shuffle rate", "shuffle"),
        Flow::Output => ("Output rate", "reduce"),
    };
    let step_ms = timeline.rates.step_ms();
    let rates: Vec<_> = timeline.rates.of(flow).map(|bytes| bytes.saturating_mul(1000) / step_ms).collect();
    let peak = rates.iter().copied().max().unwrap_or(0);
    card(title, format!("peak {}/s", size(peak)), charts::rate(class, &rates, step_ms, length_ms))
}

fn partitions(JobView { report, timeline, .. }: &JobView) -> Markup {
    let sizes = timeline.as_ref().map_or(&[][..], |timeline| &timeline.partitions);
    let known = || sizes.iter().flatten().copied();
    let Some(largest) = known().max() else {
        let why =
            if report.reduces == 0 { "This job has no reducers." } else { "No reducer is known to have its input." };
        return card("Partition sizes", "", empty(why));
    };
    let mean = known().fold(0, u64::saturating_add) / known().count() as u64;
    let content = html! {
        (charts::partitions(&report.job, sizes, report.reduces as usize))
        @if let Some(skew) = report.skew.as_ref().filter(|skew| !skew.keys.is_empty()) {
            p.note {
                "Heaviest keys of partition " (skew.partition) ": "
                @for (key, records) in &skew.keys { code { (key) } " " (count(*records, "record")) " " }
            }
        }
    };
    card("Partition sizes", format!("mean {} · largest {}", size(mean), size(largest)), content)
}

fn locality(report: &JobReport) -> Markup {
    let locality = report.locality;
    let places =
        [("On the same node", locality.node), ("In the same rack", locality.rack), ("Farther away", locality.remote)];
    let rows = html! {
        @for (place, maps) in places {
            tr { td { (place) } td.gauge { (meter("map", maps.into(), report.maps_done.into())) } td.n { (number(maps)) } }
        }
    };
    let reused =
        html! { @if report.maps_reused > 0 { (count(report.maps_reused.into(), "map")) " kept from an earlier run" } };
    card("Locality", reused, table(&["The map's input was", "Share", ">Maps"], rows))
}

fn counters(report: &JobReport) -> Markup {
    let rows = html! {
        @for (group, values) in &report.counters {
            @for (name, &value) in values { tr { td.faint.text { (group) } td.text { (name) } td.n { (number(value)) } } }
        }
    };
    card("Counters", "", table(&["Group", "Name", ">Value"], rows))
}

fn definition(JobView { report, spec, .. }: &JobView) -> Markup {
    let options = &spec.options;
    let Script { mapper, combiner, reducer, .. } = Script::of(&options.setup).unwrap_or_default();
    let rows = html! {
        tr { td.faint { "job" } td.text { (spec.description.name) } }
        @for (role, command) in [("mapper", mapper), ("combiner", combiner), ("reducer", reducer)] {
            @if let Some(command) = command { tr { td.faint { (role) } td.text { samp { (clipped(&command)) } } } }
        }
        @for input in options.inputs.iter().take(MAX_INPUTS) {
            tr { td.faint { "input" } td.text {
                @if input.contains(['*', '?', '[', '{']) { (input) } @else { a href=(file_address(input)) { (input) } }
            } }
        }
        @if options.inputs.len() > MAX_INPUTS { tr { td {} td.faint { "and " (options.inputs.len() - MAX_INPUTS) " more" } } }
        tr { td.faint { "output" } td.text {
            @if report.state == JobState::Succeeded && report.output.starts_with('/') { a href=(file_address(&report.output)) { (report.output) } }
            @else { (report.output) }
        } }
        @for (key, value) in options.setup.params.iter().take(super::ROWS) { tr { td.faint.text { (key) } td.text { (clipped(value)) } } }
    };
    card("Definition", "", table(&["Option", "Value"], rows))
}
