//! What several pages are built from.

use chunkmill_dfs::DfsPath;
use maud::{Markup, Render, html};

use crate::names::{self, name};
use crate::text::{file_address, number, percent};

/// The most rows of a list on one page.
pub const ROWS: usize = 100;

/// `tone` is a class of the style sheet: `good`, `busy`, `warn`, `bad` or `quiet`.
pub fn badge(tone: &str, text: impl Render) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub fn tile(label: &str, value: impl Render, detail: impl Render) -> Markup {
    html! { div.tile data-key=(label) { div.label { (label) } strong { (value) } div.detail { (detail) } } }
}

pub fn card(title: &str, aside: impl Render, content: impl Render) -> Markup {
    html! {
        section.card data-key=(title) { div.head { h2 { (name(title)) } div.aside { (aside) } } div.body { (content) } }
    }
}

/// A card with one page of a list, and the links to the others both above and below it.
pub fn paged_card(title: &str, pager: &Markup, content: impl Render) -> Markup {
    card(title, pager, html! { (content) @if !pager.0.is_empty() { div.foot { (pager) } } })
}

pub fn meter(class: &str, part: u64, whole: u64) -> Markup {
    html! {
        svg.meter.(class) role="img" aria-label=(percent(part, whole)) {
            rect width=(percent(part, whole)) height="100%" {}
        }
    }
}

pub fn empty(text: impl Render) -> Markup {
    html! { p.empty { (text) } }
}

/// A command that one click selects.
pub fn command(text: &str) -> Markup {
    html! { code.command { (text) } }
}

/// A path that a job names, as a link if it is a plain one in the file system.
pub fn path_link(path: &str) -> Markup {
    let is_plain = path.starts_with('/') && !path.contains(['*', '?', '[', '{']);
    html! { @if is_plain { a href=(file_address(path)) { (name(path)) } } @else { (name(path)) } }
}

/// The heading of a folder's or file's page.
pub fn breadcrumbs(path: &DfsPath) -> Markup {
    let mut places: Vec<_> = std::iter::successors(Some(path.clone()), DfsPath::parent).collect();
    places.reverse();
    html! {
        div.title { h1 {
            @for place in places {
                @if !place.is_root() { span.faint { " / " } }
                a href=(file_address(place.as_str())) { (name(place.name().unwrap_or("Files"))) }
            }
        } }
        @if names::is_unusual(path.as_str()) {
            p.note { "In a shell, this path is " (command(&names::shell_word(path.as_str()))) }
        }
    }
}

/// A search box, with `more` controls before its button. It asks for the page at `action` again.
pub fn search_form(action: &str, label: &str, text: &str, more: Markup) -> Markup {
    html! {
        form.search role="search" action=(action) {
            input type="search" name="q" value=(text) placeholder=(label) aria-label=(label) autocomplete="off"
                spellcheck="false";
            (more)
            button { "Search" }
        }
    }
}

/// `options` are pairs of a value and its label.
pub fn choice(field: &str, label: &str, chosen: &str, options: &[(&str, &str)]) -> Markup {
    html! {
        select name=(field) aria-label=(label) {
            @for &(value, text) in options { option value=(value) selected[value == chosen] { (text) } }
        }
    }
}

/// Links to the first, previous, next and last pages of a list, if it has any other page.
pub fn page_links(position: impl Render, addresses: [Option<String>; 4]) -> Markup {
    let kinds = [("First", None), ("Previous", Some("prev")), ("Next", Some("next")), ("Last", None)];
    html! {
        @if addresses.iter().any(Option::is_some) {
            nav.pager aria-label="Pages" {
                span.position { (position) }
                @for ((label, relation), address) in kinds.into_iter().zip(addresses) {
                    a data-key=(label) rel=[relation] aria-disabled=[address.is_none().then_some("true")] href=[address] {
                        (label)
                    }
                }
            }
        }
    }
}

/// The [`page_links`] of a list with so many rows, of which this page starts at `from`.
pub fn pager(from: usize, total: usize, address: impl Fn(usize) -> String) -> Markup {
    let (next, last) = (from.saturating_add(ROWS), total.saturating_sub(1) / ROWS * ROWS);
    let (back, on) = (from > 0, next < total);
    let starts = [(back, 0), (back, from.saturating_sub(ROWS).min(last)), (on, next), (on, last)];
    let position = html! {
        @if from < total { (number(from as u64 + 1)) "–" (number(next.min(total) as u64)) " of " (number(total as u64)) }
    };
    page_links(position, starts.map(|(exists, start)| exists.then(|| address(start))))
}
