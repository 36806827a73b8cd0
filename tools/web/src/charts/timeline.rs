//! The attempts of a job, with a lane for each node and as many rows in it as ran at once.

use std::ops::Range;

use chunkmill_mapreduce_master::history::timeline::{AttemptChart, AttemptState, Bar, NodeLane};
use maud::{Markup, html};

use super::axes;
use crate::text::{count, percent, span, task_address};

const MAX_ROWS_PER_LANE: usize = 64;
/// Rows get thinner rather than make the chart much taller than this.
const WANTED_HEIGHT: u64 = 420;
const LEAST_LANE_HEIGHT: u64 = 12;
const LANE_GAP: u64 = 8;
const LEGEND: [(&str, &str); 8] = [
    ("map", "map"),
    ("fetch", "shuffle"),
    ("reduce", "reduce"),
    ("straggler", "straggler"),
    ("backup", "backup"),
    ("failed", "failed"),
    ("lost", "lost with its node"),
    ("killed", "killed"),
];

/// A lane, laid out.
struct LaneLayout<'a> {
    node: &'a str,
    attempts: u64,
    /// In a thinned timeline, the first row shows when the node was busy.
    busy_periods: Vec<(&'static str, &'a Range<u64>)>,
    bars: Vec<(u64, &'a Bar)>,
    rows: u64,
}

pub fn timeline(job: &str, timeline: &AttemptChart, length_ms: u64) -> Markup {
    let mut strips: Vec<_> = timeline.lanes.iter().map(|(node, lane)| lay_out(timeline, node, lane)).collect();
    strips.sort_by_key(|strip| (strip.node.len(), strip.node));
    let pitch = (WANTED_HEIGHT / strips.iter().map(|strip| strip.rows).sum::<u64>().max(1)).clamp(4, 13);
    let mut height = 0;
    let mut place = |strip: &LaneLayout| {
        let top = height;
        height += (strip.rows * pitch).max(LEAST_LANE_HEIGHT) + LANE_GAP;
        top..height
    };
    let places: Vec<_> = strips.iter().map(&mut place).collect();
    let scale = Scale { length_ms, pitch };
    html! {
        div.timeline {
            svg.names height=(height) {
                @for (strip, place) in strips.iter().zip(&places) {
                    text y=((place.start + place.end) / 2 + 4) { (strip.node) title { (strip.node) ": " (count(strip.attempts, "attempt")) } }
                }
            }
            svg.chart height=(height + axes::LABEL_HEIGHT) role="img" aria-label="Attempts on each node over time" {
                (axes::time(length_ms, height, 10))
                @for (strip, place) in strips.iter().zip(&places) {
                    @let top = (place.start + place.end + 1 - strip.rows * pitch) / 2;
                    line.base x2="100%" y1=(place.end) y2=(place.end) {}
                    @for &(class, period) in &strip.busy_periods { (scale.rect(class, period.clone(), top)) }
                    @for &(row, bar) in &strip.bars { (scale.bar(job, timeline, bar, top + row * pitch)) }
                }
            }
        }
        div.legend {
            @for (class, label) in LEGEND { span { svg { rect.(class) width="100%" height="100%" {} } (label) } }
            @if timeline.thinned { span { "Of so many attempts, only the slowest and the latest in trouble are drawn singly." } }
        }
    }
}

fn lay_out<'a>(timeline: &AttemptChart, node: &'a str, lane: &'a NodeLane) -> LaneLayout<'a> {
    let mut bars: Vec<_> = lane.bars.iter().filter(|bar| !timeline.thinned || timeline.stands_out(bar)).collect();
    // Maps are given their rows first, so that they lie together above the reducers.
    bars.sort_by_key(|bar| (bar.task.kind, bar.start_ms));
    let (mut busy_periods, mut free_from) = (Vec::new(), Vec::new());
    if timeline.thinned {
        busy_periods.extend(lane.mapping.iter().map(|period| ("map", period)));
        busy_periods.extend(lane.reducing.iter().map(|period| ("reduce", period)));
        free_from.push(u64::MAX);
    }
    let slot = |bar: &'a Bar| {
        let free = free_from.iter().position(|&free_ms| free_ms <= bar.start_ms);
        let row = free.unwrap_or(free_from.len().min(MAX_ROWS_PER_LANE - 1));
        free_from.resize(free_from.len().max(row + 1), 0);
        free_from[row] = free_from[row].max(bar.end_ms);
        (row as u64, bar)
    };
    let bars = bars.into_iter().map(slot).collect();
    LaneLayout { node, attempts: lane.attempts, busy_periods, bars, rows: free_from.len() as u64 }
}

struct Scale {
    length_ms: u64,
    pitch: u64,
}

impl Scale {
    fn rect(&self, class: &str, during_ms: Range<u64>, y: u64) -> Markup {
        // Even the shortest is wide enough to be seen.
        let width_ms = during_ms.end.saturating_sub(during_ms.start).max(self.length_ms.div_ceil(400));
        let x = percent(during_ms.start.min(self.length_ms.saturating_sub(width_ms)), self.length_ms);
        html! { rect class=(class) x=(x) width=(percent(width_ms, self.length_ms)) y=(y) height=(self.pitch - 1) {} }
    }

    fn bar(&self, job: &str, timeline: &AttemptChart, bar: &Bar, y: u64) -> Markup {
        let straggles = timeline.is_straggler(bar);
        let class = match bar.state {
            AttemptState::Failed(_) | AttemptState::Lost => bar.state.word(),
            _ if bar.backup => "backup",
            _ if straggles => "straggler",
            AttemptState::Killed => "killed",
            AttemptState::Running | AttemptState::Succeeded if bar.slot_ms.is_none() => "fetch",
            AttemptState::Running | AttemptState::Succeeded => bar.task.kind.word(),
        };
        let slot_ms = bar.slot_ms.unwrap_or(bar.start_ms);
        html! {
            // The list of tasks has the same links, without hundreds of stops for the keyboard.
            a href=(task_address(job, bar.task)) tabindex="-1" {
                title {
                    (bar.task) ": " (bar.state.word()) " after " (span(bar.end_ms - bar.start_ms))
                    @if straggles { ", straggler" } @if bar.backup { ", backup" }
                }
                @if slot_ms > bar.start_ms { (self.rect("fetch", bar.start_ms..slot_ms, y)) }
                (self.rect(class, slot_ms..bar.end_ms, y))
            }
        }
    }
}
