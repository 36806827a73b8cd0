//! What several pages are built from.

use maud::{Markup, Render, html};

use crate::text::percent;

/// `tone` is a class of the style sheet: `good`, `busy`, `warn`, `bad` or `quiet`.
pub fn badge(tone: &str, text: impl Render) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub fn tile(label: &str, value: impl Render, detail: impl Render) -> Markup {
    html! { div.tile { h3 { (label) } strong { (value) } div.detail { (detail) } } }
}

pub fn card(title: &str, aside: impl Render, content: impl Render) -> Markup {
    html! { section.card { div.head { h2 { (title) } div.aside { (aside) } } div.body { (content) } } }
}

pub fn meter(class: &str, part: u64, whole: u64) -> Markup {
    html! {
        svg.meter.(class) role="img" aria-label=(percent(part, whole)) {
            rect width=(percent(part, whole)) height="100%" {}
        }
    }
}

/// A heading that starts with `>` stands over numbers, to the right.
pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        table {
            thead { tr {
                @for heading in headings {
                    th class=[heading.starts_with('>').then_some("n")] { (heading.trim_start_matches('>')) }
                }
            } }
            tbody { (rows) }
        }
    }
}

pub fn empty(text: impl Render) -> Markup {
    html! { p.empty { (text) } }
}

/// Links to the neighbouring pages of a list with so many rows, of which this page starts at `from`.
pub fn pager(from: usize, total: usize, address: impl Fn(usize) -> String) -> Markup {
    let (next, last) = (from.saturating_add(super::ROWS), total.saturating_sub(1) / super::ROWS * super::ROWS);
    html! {
        @if from > 0 {
            a href=(address(0)) { "First" }
            a href=(address(from.saturating_sub(super::ROWS).min(last))) rel="prev" { "Previous" }
        }
        @if next < total {
            a href=(address(next)) rel="next" { "Next" }
            a href=(address(last)) { "Last" }
        }
    }
}
