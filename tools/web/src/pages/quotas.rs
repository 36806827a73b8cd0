//! The quotas, and how much of each is used.

use chunkmill_dfs_state::QuotaStatus;
use maud::{Markup, html};

use super::components::{ROWS, badge, empty, meter, paged_card, pager, search_form};
use super::frame::HtmlPage;
use super::table::Column::{Badge, Gauge, Name};
use super::table::{row, table};
use crate::names::name;
use crate::text::{address, file_address, number, size};

/// `quotas` are all that match the search, each with whether its folder exists.
pub fn quotas(search: &str, from: usize, quotas: &[(bool, QuotaStatus)]) -> HtmlPage {
    let pages = pager(from, quotas.len(), |from| address("/quotas", [("q", search), ("from", &from.to_string())]));
    let found = match quotas.get(from..).unwrap_or_default() {
        [] if search.is_empty() && from == 0 => {
            empty(html! { "No quota applies to you. An administrator sets one with " code { "dfs quota set" } "." })
        }
        [] => empty(html! { "No quota matches. " a href="/quotas" { "Show all quotas" } }),
        rest => list(rest.iter().take(ROWS).map(|(exists, quota)| (*exists, quota))),
    };
    let content = html! {
        div.title { h1 { "Quotas" } }
        p.subtitle { "Space counts one copy of each file and not the trash. A folder counts as a file." }
        (search_form("/quotas", "Part of a path", search, html! {}))
        (paged_card("By path", &pages, found))
    };
    HtmlPage::new("Quotas", "Quotas", content)
}

pub fn list<'a>(quotas: impl Iterator<Item = (bool, &'a QuotaStatus)>) -> Markup {
    let rows = quotas.map(|(exists, QuotaStatus { path, quota, used, .. })| {
        let folder = html! {
            @if exists { a href=(file_address(path.as_str())) { b { (name(path.as_str())) } } }
            @else { b { (name(path.as_str())) } }
        };
        let state = match level(used.space, quota.space).max(level(used.files, quota.files)) {
            Level::Low => badge("good", "has room"),
            Level::High => badge("warn", "almost full"),
            Level::Full => badge("bad", "full"),
            Level::Over => badge("bad", "exceeded"),
        };
        row(path, [&folder, &state, &gauge(used.space, quota.space, size), &gauge(used.files, quota.files, number)])
    });
    table([Name("Folder"), Badge("State"), Gauge("Space"), Gauge("Files")], rows)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Low,
    High,
    Full,
    Over,
}

fn level(used: u64, limit: Option<u64>) -> Level {
    match limit {
        Some(limit) if used > limit => Level::Over,
        Some(limit) if used == limit => Level::Full,
        Some(limit) if used >= limit - limit / 10 => Level::High,
        _ => Level::Low,
    }
}

fn gauge(used: u64, limit: Option<u64>, show: fn(u64) -> String) -> Markup {
    let class = match level(used, limit) {
        Level::Low => "map",
        Level::High => "straggler",
        Level::Full | Level::Over => "failed",
    };
    html! {
        @match limit {
            Some(limit) => { (meter(class, used, limit)) div.faint { (show(used)) " of " (show(limit)) } },
            None => div.faint { (show(used)) ", no limit" },
        }
    }
}
