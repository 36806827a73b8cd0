//! A page of a folder's entries, and its search.

use chunkmill_dfs::{DfsPath, Entry, Usage};
use chunkmill_dfs_state::{FolderCursor, FolderPage, NAMES_SEARCHED_PER_PAGE, NameFilter, QuotaStatus};
use maud::{Markup, html};
use serde::Deserialize;

use super::components::{breadcrumbs, card, choice, empty, meter, page_links, paged_card, search_form};
use super::frame::HtmlPage;
use super::quotas;
use super::table::Column::{Gauge, Name, Number};
use super::table::{row, table};
use crate::names::name;
use crate::text::{address, count, file_address, number, size, time};

const MATCHES: [(&str, &str); 2] = [("", "Contains"), ("start", "Starts with")];

/// The query of a folder's address, besides its path.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FolderSearch {
    q: String,
    #[serde(rename = "match")]
    matching: String,
    after: Option<String>,
    before: Option<String>,
    last: bool,
}

impl FolderSearch {
    pub fn filter(&self) -> NameFilter {
        let text = self.q.clone();
        if self.matching == "start" { NameFilter::StartsWith(text) } else { NameFilter::Contains(text) }
    }

    pub fn cursor(&self) -> FolderCursor {
        match (self.after.clone(), self.before.clone()) {
            (Some(name), _) => FolderCursor::After(name),
            (_, Some(name)) => FolderCursor::Before(name),
            _ if self.last => FolderCursor::Last,
            _ => FolderCursor::First,
        }
    }

    fn address(&self, path: &DfsPath, cursor: &FolderCursor) -> String {
        let cursor = match cursor {
            FolderCursor::First => ("after", ""),
            FolderCursor::After(name) => ("after", name.as_str()),
            FolderCursor::Before(name) => ("before", name.as_str()),
            FolderCursor::Last => ("last", "true"),
        };
        address("/files", [("path", path.as_str()), ("q", &self.q), ("match", &self.matching), cursor])
    }
}

/// `quotas` are those on the folder and above it.
pub fn folder(
    path: &DfsPath,
    total: Usage,
    quotas: &[QuotaStatus],
    search: &FolderSearch,
    page: &FolderPage,
) -> HtmlPage {
    let (previous, next) = (page.previous.as_ref(), page.next.as_ref());
    let cursors = [previous.and(Some(&FolderCursor::First)), previous, next, next.and(Some(&FolderCursor::Last))];
    let pages = page_links("", cursors.map(|cursor| Some(search.address(path, cursor?))));
    let controls = html! {
        input type="hidden" name="path" value=(path);
        (choice("match", "How names match", &search.matching, &MATCHES))
    };
    let found = html! {
        @if let Some([first, last]) = &page.cut_short {
            p.alert.warn {
                "This page searched " (count(NAMES_SEARCHED_PER_PAGE as u64, "name")) ", from " b { (name(first)) } " to "
                b { (name(last)) } ". Previous and Next search the others, and “Starts with” searches all at once."
            }
        }
        @if !page.entries.is_empty() { (entries(&page.entries, total)) }
        @else if search.q.is_empty() { (empty("Nothing is here.")) }
        @else {
            (empty(html! {
                @if pages.0.is_empty() { "No name matches. " } @else { "No name on this page matches. " }
                a href=(file_address(path.as_str())) { "Show the whole folder" }
            }))
        }
    };
    let content = html! {
        (breadcrumbs(path))
        p.subtitle { (size(total.bytes)) " in " (count(total.files, "file")) }
        @if !quotas.is_empty() { (card("Quotas", "", quotas::list(quotas.iter().map(|quota| (true, quota))))) }
        (search_form("/files", "Find a name", &search.q, controls))
        (paged_card("Contents", &pages, found))
    };
    HtmlPage::new("Files", path.as_str(), content)
}

fn entries(entries: &[(Entry, Usage)], total: Usage) -> Markup {
    let rows = entries.iter().map(|(entry, usage)| {
        let text = entry.path.name().unwrap_or_default();
        let link = html! {
            a href=(file_address(entry.path.as_str())) { @if entry.is_folder() { b { (name(text)) "/" } } @else { (name(text)) } }
        };
        let files = html! { @if entry.is_folder() { (number(usage.files)) } };
        let copies = html! { @if !entry.is_folder() { (entry.replicas) } };
        let (share, modified) = (meter("map", usage.bytes, total.bytes), html! { span.faint { (time(entry.modified)) } });
        row(text, [&link, &share, &size(usage.bytes), &files, &copies, &modified])
    });
    let columns = [Name("Name"), Gauge("Share"), Number("Size"), Number("Files"), Number("Copies"), Number("Modified")];
    html! { div.entries { (table(columns, rows)) } }
}
