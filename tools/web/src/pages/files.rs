//! The file browser: folders, and where each chunk of a file lies. It never shows a file's bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use chunkmill_common::units;
use chunkmill_dfs::{DfsPath, Entry, FileDescription, NodeAddress, Timestamp, Usage};
use maud::{Markup, html};

use super::HtmlPage;
use super::components::{badge, card, empty, meter, pager, table, tile};
use crate::text::{count, encoded, file_address, moment, number, size};

/// `usages` has one for each entry.
pub fn folder(path: &DfsPath, total: Usage, listing: &chunkmill_dfs::Page<Entry>, usages: &[Usage]) -> HtmlPage {
    let rows = html! {
        @for (entry, usage) in listing.items.iter().zip(usages) {
            tr {
                td.text.wide { a href=(file_address(entry.path.as_str())) {
                    @let name = entry.path.name().unwrap_or_default();
                    @if entry.is_folder() { b { (name) "/" } } @else { (name) }
                } }
                td.gauge { (meter("map", usage.bytes, total.bytes)) }
                td.n { (size(usage.bytes)) }
                td.n { @if entry.is_folder() { (number(usage.files)) } }
                td.n { @if !entry.is_folder() { (entry.replicas) } }
                td.n.faint { (time(entry.modified)) }
            }
        }
    };
    let headings = ["Name", "Share", ">Size", ">Files", ">Copies", ">Modified"];
    let next = listing.next.as_ref().and_then(DfsPath::name);
    let next = html! { @if let Some(last) = next { a href={ (file_address(path.as_str())) "&after=" (encoded(last)) } rel="next" { "Next" } } };
    let content = html! {
        (breadcrumbs(path))
        p.subtitle { (size(total.bytes)) " in " (count(total.files, "file")) }
        (card("Contents", next, if listing.items.is_empty() { empty("Nothing is here.") } else { table(&headings, rows) }))
    };
    HtmlPage::new("Files", path.as_str(), content)
}

/// `holders` has the live nodes with a good replica for each chunk that is shown, from the one numbered `from`.
pub fn file(file: &FileDescription, from: usize, holders: &[Vec<Arc<NodeAddress>>]) -> HtmlPage {
    let rows = html! {
        @for ((offset, extent), nodes) in file.extents_with_offsets().skip(from).zip(holders) {
            tr {
                td { samp { (extent.chunk) } }
                td.n { (number(offset)) }
                td.n { (size(extent.length.into())) }
                td {
                    @if nodes.is_empty() { (badge("bad", "missing")) }
                    @else { (badge(if nodes.len() < file.replicas.into() { "warn" } else { "good" }, format!("{} of {}", nodes.len(), file.replicas))) }
                }
                td.text.wide { (placement(nodes)) }
            }
        }
    };
    let headings = ["Chunk", ">Offset", ">Length", "Copies", "Nodes, by rack"];
    let pages = pager(from, file.extents.len(), |from| format!("{}&from={from}", file_address(file.path.as_str())));
    let content = html! {
        (breadcrumbs(&file.path))
        p.subtitle { "Modified " (time(file.modified)) }
        div.tiles {
            (tile("Size", size(file.length), count(file.length, "byte")))
            (tile("Chunks", number(file.extents.len() as u64), ""))
            (tile("Copies asked for", file.replicas, ""))
        }
        (card("Placement", pages, if holders.is_empty() { empty("There are no chunks to show.") } else { table(&headings, rows) }))
    };
    HtmlPage::new("Files", file.path.as_str(), content)
}

fn placement(nodes: &[Arc<NodeAddress>]) -> Markup {
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    nodes.iter().for_each(|node| racks.entry(&node.rack).or_default().push(&node.name));
    racks.values_mut().for_each(|names| names.sort());
    html! { @for (rack, names) in racks { span.chip { span.faint { (rack) } @for name in names { " " (name) } } " " } }
}

fn breadcrumbs(path: &DfsPath) -> Markup {
    let mut places: Vec<_> = std::iter::successors(Some(path.clone()), DfsPath::parent).collect();
    places.reverse();
    html! {
        div.title { h1 {
            @for place in places {
                @if !place.is_root() { span.faint { " / " } }
                a href=(file_address(place.as_str())) { (place.name().unwrap_or("Files")) }
            }
        } }
    }
}

fn time(time: Timestamp) -> String {
    moment(&units::time(time))
}
