//! Grid lines at round values, and their labels.

use maud::{Markup, html};

use crate::text::{percent, size, span};

pub const LABEL_HEIGHT: u64 = 18;
const STEPS_MS: [u64; 9] = [1, 2, 5, 10, 20, 50, 100, 200, 500];
const STEPS_S: [u64; 15] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600];

/// A round number of bytes a little above the value.
pub fn ceiling(value: u64) -> u64 {
    let power = value.saturating_add(value / 16).max(2).checked_next_power_of_two().unwrap_or(u64::MAX);
    if power / 4 * 3 > value + value / 16 { power / 4 * 3 } else { power }
}

pub fn bytes(top: u64, unit: &str, height: u64) -> Markup {
    html! {
        @for (value, y) in [(top, 0), (top / 2, height / 2)] {
            line.grid x2="100%" y1=(y) y2=(y) {}
            text.over x="100%" dx="-2" y=(y + 12) { (size(value).replace(".0 ", " ")) (unit) }
        }
        line.base x2="100%" y1=(height) y2=(height) {}
    }
}

pub fn time(length_ms: u64, height: u64, most_steps: u64) -> Markup {
    let least_ms = length_ms.div_ceil(most_steps);
    let mut round = STEPS_MS.into_iter().chain(STEPS_S.map(|seconds| seconds * 1000));
    let step_ms = round.find(|&step_ms| step_ms >= least_ms).unwrap_or_else(|| least_ms.next_multiple_of(43_200_000));
    html! {
        @for at_ms in (0..length_ms).step_by(step_ms as usize) {
            @let x = percent(at_ms, length_ms);
            line.grid x1=(x) x2=(x) y2=(height) {}
            @if length_ms - at_ms > length_ms / (2 * most_steps) {
                text.time x=(x) y=(height + LABEL_HEIGHT - 3) { @if at_ms == 0 { "0" } @else { (span(at_ms)) } }
            }
        }
    }
}
