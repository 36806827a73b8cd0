//! Charts as inline SVG. Widths are percentages, so a chart fills its card while its text keeps its size.

mod axes;
mod lanes;
mod timeline;

use chunkmill_mapreduce_state::ids::TaskId;
use maud::{Markup, html};

use crate::text::{percent, size, task_address};
pub use lanes::Lanes;
pub use timeline::timeline;

const HEIGHT: u64 = 104;
/// Past this, a column stands for several partitions and shows the largest.
const MAX_COLUMNS: usize = 128;

/// `rates` has the bytes a second in each step of time.
pub fn rate(class: &str, rates: &[u64], step_ms: u64, length_ms: u64) -> Markup {
    let top = axes::ceiling(rates.iter().copied().max().unwrap_or(0));
    let point = |(step, &rate): (u64, _)| {
        format!("L{:.1} {:.1}", 1000.0 * (step as f64 + 0.5) * step_ms as f64 / length_ms as f64, depth(rate, top))
    };
    let line: String = (0..).zip(rates.iter().chain(&[0])).map(point).collect();
    html! {
        svg.chart height=(HEIGHT + axes::LABEL_HEIGHT) role="img" aria-label="Bytes a second over time" {
            (axes::time(length_ms, HEIGHT, 4))
            svg height=(HEIGHT + 1) viewBox={ "0 0 1000 " (HEIGHT + 1) } preserveAspectRatio="none" {
                path.area.(class) d={ "M0 " (HEIGHT) (line) } {}
            }
            (axes::bytes(top, "/s", HEIGHT))
        }
    }
}

pub fn partitions(job: &str, sizes: &[Option<u64>], reducers: usize) -> Markup {
    let reducers = reducers.max(sizes.len()).max(1);
    let top = axes::ceiling(sizes.iter().flatten().copied().max().unwrap_or(0));
    let share = reducers.div_ceil(MAX_COLUMNS);
    // Each column is four fifths of its place, and there are at least eight places, so that a few columns stay narrow.
    let fifths = 5 * reducers.div_ceil(share).max(8) as u64;
    let largest = |(column, group): (usize, &[Option<u64>])| {
        let (bytes, number) = group.iter().copied().zip(column * share..).max()?;
        Some((column as u64, TaskId::reduce(number as u32), bytes?))
    };
    html! {
        svg.chart height=(HEIGHT + axes::LABEL_HEIGHT) role="img" aria-label="Bytes in each partition" {
            @for (column, task, bytes) in sizes.chunks(share).enumerate().filter_map(largest) {
                @let y = depth(bytes, top).min(HEIGHT as f64 - 1.0).round();
                a href=(task_address(job, task)) tabindex="-1" {
                    rect.shuffle x=(percent(5 * column, fifths)) width=(percent(4, fifths)) y=(y) height=(HEIGHT as f64 - y) {
                        title { "partition " (task.number) ": " (size(bytes)) }
                    }
                }
            }
            (axes::bytes(top, "", HEIGHT))
            text y=(HEIGHT + axes::LABEL_HEIGHT - 3) {
                "partitions 0 to " (reducers - 1) @if share > 1 { ", the largest of each " (share) }
            }
        }
    }
}

/// How far below the top of a chart a value lies.
fn depth(value: u64, top: u64) -> f64 {
    HEIGHT as f64 * (1.0 - value as f64 / top as f64)
}
