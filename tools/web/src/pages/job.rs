//! One job: how far it is, how it went, and where the time and the bytes went.

use chunkmill_mapreduce::{Attempts, JobReport, JobState};
use chunkmill_mapreduce_master::history::timeline::{Flow, JobTimeline};
use chunkmill_mapreduce_server::overview::{JobDetails, JobView};
use chunkmill_streaming::Script;
use maud::{Markup, html};

use super::components::{ROWS, card, empty, meter, path_link, tile};
use super::frame::HtmlPage;
use super::table::Column::{Gauge, Name, Number};
use super::table::{row, table};
use super::{failures, job_heading};
use crate::charts;
use crate::names::{name, prose};
use crate::text::{clipped, count, ms, number, size, span, task_address};

const MAX_INPUTS: usize = 10;

pub fn job(JobView { report, details }: &JobView) -> HtmlPage {
    let content = html! {
        (job_heading::heading(report, details.as_ref().ok(), "Overview"))
        @if let Some(error) = report.error.as_ref().filter(|_| details.is_ok()) {
            div.alert.bad {
                pre { (prose(error)) }
                @if let Some(task) = &report.failed_task {
                    a href=(task_address(&report.job, task)) { "The input and standard error of " (task) }
                }
            }
        }
        @if let Some(what) = &report.waiting_for {
            p.alert.warn data-key="waiting" { "Waiting for " (what) ". " a href="/queue" { "See the queue" } }
        }
        @for warning in &report.warnings { p.alert.warn { (prose(warning)) } }
        (tiles(report, details.is_ok()))
        @match details {
            Ok(details) => (whole(report, details)),
            Err(_) => {
                (locality(report))
                p.note {
                    "Only " (name(&report.owner)) " or an administrator may see this job's paths, counters, tasks and errors."
                }
            },
        }
    };
    HtmlPage::new("Jobs", &report.name, content)
}

fn whole(report: &JobReport, details: &JobDetails) -> Markup {
    html! {
        @match &details.timeline {
            Some(timeline) => (attempt_charts(report, timeline)),
            None => (card("Timeline", "", empty("No master that is up has a record of this job's attempts."))),
        }
        div.columns data-key="partitions" { (partitions(report, details)) (locality(report)) }
        (failures::skipped(report))
        div.columns data-key="counters" { (counters(report)) (definition(report, details)) }
    }
}

fn tiles(report: &JobReport, has_counters: bool) -> Markup {
    let progress = |label, class, done: u32, all: u32| {
        tile(label, html! { (number(done)) small { " / " (number(all)) } }, meter(class, done.into(), all.into()))
    };
    let flow = |label, flow: Flow, records| {
        let records = report.counter("task", records).max(0) as u64;
        tile(label, size(flow.read(&report.counters)), count(records, "record"))
    };
    let Attempts { failed, lost, backup, preempted, .. } = report.attempts;
    let counts = [(failed, "failed"), (lost, "lost"), (backup, "backup"), (preempted, "preempted")];
    let extra: u64 = counts.iter().map(|&(count, _)| u64::from(count)).sum();
    let kinds = Vec::from_iter(counts.iter().filter(|it| it.0 > 0).map(|(count, kind)| format!("{count}\u{a0}{kind}")));
    html! {
        div.tiles {
            (progress("Maps", "map", report.maps_done, report.maps))
            (progress("Reduces", "reduce", report.reduces_done, report.reduces))
            @if has_counters {
                (flow("Input", Flow::Input, "map_input_records"))
                (flow("Shuffled", Flow::Shuffle, "reduce_input_records"))
                (flow("Output", Flow::Output, "output_records"))
            }
            (tile("Extra attempts", number(extra), kinds.join(" · ")))
        }
    }
}

fn attempt_charts(report: &JobReport, timeline: &JobTimeline) -> Markup {
    let ends = timeline.chart.lanes.values().flat_map(|lane| &lane.bars).map(|bar| bar.end_ms);
    let length_ms = ends.fold(ms(report.seconds), u64::max).max(1);
    html! {
        @if let Some(resumed_ms) = timeline.resumed_ms {
            p.alert.warn { "A new leader took this job over after " (span(resumed_ms)) ", so the charts may lack earlier attempts." }
        }
        @if Flow::ALL.into_iter().any(|flow| timeline.rates.of(flow).any(|bytes| bytes > 0)) {
            div.columns.thirds data-key="rates" { @for flow in Flow::ALL { (rate(timeline, flow, length_ms)) } }
        }
        (card("Timeline", "", html! {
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

fn partitions(report: &JobReport, JobDetails { timeline, .. }: &JobDetails) -> Markup {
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
                @for (key, records) in &skew.keys { code { (name(key)) } " " (count(*records, "record")) " " }
            }
        }
    };
    card("Partition sizes", format!("mean {} · largest {}", size(mean), size(largest)), content)
}

fn locality(report: &JobReport) -> Markup {
    let locality = report.locality;
    let places =
        [("On the same node", locality.node), ("In the same rack", locality.rack), ("Farther away", locality.remote)];
    let rows = places
        .map(|(place, maps)| row(place, [&place, &meter("map", maps.into(), report.maps_done.into()), &number(maps)]));
    let reused =
        html! { @if report.maps_reused > 0 { (count(report.maps_reused.into(), "map")) " kept from an earlier run" } };
    card("Locality", reused, table([Name("The map's input was"), Gauge("Share"), Number("Maps")], rows))
}

fn counters(report: &JobReport) -> Markup {
    let all = report.counters.iter().flat_map(|(group, values)| values.iter().map(move |value| (group, value)));
    let rows = all.map(|(group, (counter, &value))| {
        row(format!("{group} {counter}"), [&html! { span.faint { (name(group)) } }, &name(counter), &number(value)])
    });
    let list = table([Name("Group"), Name("Name"), Number("Value")], rows);
    card("Counters", "", html! { div.scrolls tabindex="0" role="group" aria-label="Counters" { (list) } })
}

fn definition(report: &JobReport, JobDetails { spec, .. }: &JobDetails) -> Markup {
    let options = &spec.options;
    let Script { mapper, combiner, reducer, .. } = Script::of(&options.setup).unwrap_or_default();
    let calls = options.workflow.as_ref().and_then(|workflow| workflow.operators.clone());
    let facts = html! {
        dt { "job" } dd { (name(&spec.description.name)) }
        @for (role, code) in [("mapper", mapper), ("combiner", combiner), ("reducer", reducer), ("calls", calls)] {
            @if let Some(code) = code { dt { (role) } dd { pre { samp { (prose(&clipped(&code))) } } } }
        }
        dt { "input" }
        dd {
            @for input in options.inputs.iter().take(MAX_INPUTS) { div { (path_link(input)) } }
            @if options.inputs.len() > MAX_INPUTS { div.faint { "and " (options.inputs.len() - MAX_INPUTS) " more" } }
        }
        dt { "output" }
        dd { @if report.state == JobState::Succeeded { (path_link(&report.output)) } @else { (name(&report.output)) } }
        @if let Some(priority) = options.priority { dt { "priority" } dd { (priority) } }
        @if let Some(gpus) = options.gpus { dt { "GPUs" } dd { (gpus) } }
        @if !options.require.is_empty() { dt { "requires" } dd { (options.require) } }
        @for (key, value) in options.setup.params.iter().take(ROWS) { dt { (name(key)) } dd { (name(&clipped(value))) } }
    };
    card("Definition", "", html! { dl.facts { (facts) } })
}
