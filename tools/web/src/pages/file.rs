//! Where each chunk of a file lies. It never shows a file's bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use chunkmill_dfs::{FileDescription, NodeAddress};
use maud::{Markup, html};

use super::components::{badge, breadcrumbs, empty, paged_card, pager, tile};
use super::frame::HtmlPage;
use super::table::Column::{Badge, Name, Number, Text};
use super::table::{row, table};
use crate::names::name;
use crate::text::{count, file_address, number, size, time};

/// `holders` has the live nodes with a good replica for each chunk that is shown, from the one numbered `from`.
pub fn file(file: &FileDescription, from: usize, holders: &[Vec<Arc<NodeAddress>>]) -> HtmlPage {
    let rows = file.extents_with_offsets().skip(from).zip(holders).map(|((offset, extent), nodes)| {
        let copies = match nodes.len() {
            0 => badge("bad", "missing"),
            has => {
                badge(if has < file.replicas.into() { "warn" } else { "good" }, format!("{has} of {}", file.replicas))
            }
        };
        let chunk = html! { samp { (extent.chunk) } };
        row(offset, [&chunk, &copies, &number(offset), &size(extent.length.into()), &placement(nodes)])
    });
    let columns = [Name("Chunk"), Badge("Copies"), Number("Offset"), Number("Length"), Text("Nodes, by rack")];
    let chunks = if holders.is_empty() { empty("There are no chunks to show.") } else { table(columns, rows) };
    let pages = pager(from, file.extents.len(), |from| format!("{}&from={from}", file_address(file.path.as_str())));
    let content = html! {
        (breadcrumbs(&file.path))
        p.subtitle { "Modified " (time(file.modified)) }
        div.tiles {
            (tile("Size", size(file.length), count(file.length, "byte")))
            (tile("Chunks", number(file.extents.len() as u64), format!("copies asked for: {}", file.replicas)))
        }
        (paged_card("Placement", &pages, chunks))
    };
    HtmlPage::new("Files", file.path.as_str(), content)
}

fn placement(nodes: &[Arc<NodeAddress>]) -> Markup {
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    nodes.iter().for_each(|node| racks.entry(&node.rack).or_default().push(&node.name));
    racks.values_mut().for_each(|nodes| nodes.sort());
    html! {
        @for (rack, nodes) in racks { span.chip { span.faint { (name(rack)) } @for node in nodes { " " (name(node)) } } " " }
    }
}
