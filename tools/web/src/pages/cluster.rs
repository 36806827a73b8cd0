//! The front page: is all well, how full is it, and what runs.

use std::collections::BTreeMap;

use chunkmill_dfs::{ClusterStatus, DiskState, MasterStatus, NodeState, NodeStatus};
use chunkmill_mapreduce_protocol::scheduler_status::SchedulerStatus;
use chunkmill_mapreduce_server::overview::{JobCounts, ListedJob};
use maud::{Markup, html};

use super::components::{badge, card, empty, meter, tile};
use super::frame::HtmlPage;
use super::table::Column::{Badge, Gauge, Name, Number, Word};
use super::table::{row, table};
use super::{health, jobs};
use crate::names::{name, plain, prose};
use crate::text::{count, number, size};

pub fn cluster(
    status: &ClusterStatus,
    scheduler: &SchedulerStatus,
    counts: JobCounts,
    latest: &[ListedJob],
) -> HtmlPage {
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    for node in &status.nodes {
        racks.entry((node.node.rack.len(), &node.node.rack)).or_default().push(node);
    }
    let problems = health::problems(status);
    let all_jobs = html! { span { (jobs::state_counts(counts)) } a href="/jobs" { "All jobs" } };
    let content = html! {
        div.title { h1 { "Cluster" } (health::badge(&problems)) }
        p.subtitle { "Led by " (name(&status.leader)) " · Chunkmill " (env!("CARGO_PKG_VERSION")) }
        (health::alerts(&problems))
        (tiles(status, racks.len()))
        (card("Jobs", all_jobs, jobs::list(latest, scheduler)))
        @if racks.is_empty() { (card("Nodes", "", empty("No node has joined yet."))) }
        div.columns { @for ((_, name), nodes) in racks { (rack(name, &nodes, scheduler)) } }
        div.columns { (masters(status)) (settings(status)) }
    };
    HtmlPage::new("Cluster", "Cluster", content)
}

fn tiles(ClusterStatus { masters, nodes, space, health, .. }: &ClusterStatus, racks: usize) -> Markup {
    let live = || nodes.iter().filter(|node| node.live);
    let sum = |bytes: fn(&NodeStatus) -> u64| live().map(bytes).fold(0, u64::saturating_add);
    let (used, free) = (sum(|node| node.used_bytes), sum(|node| node.free_bytes));
    let aside = html! { (size(space.trash.bytes)) " of trash" br; (size(space.scratch.bytes)) " of scratch" };
    let masters_up = masters.iter().filter(|master| master.up).count();
    html! {
        div.tiles {
            (tile("Masters up", html! { (masters_up) small { " / " (masters.len()) } }, format!("{} needed", masters.len() / 2 + 1)))
            (tile("Nodes up", html! { (live().count()) small { " / " (nodes.len()) } }, count(racks as u64, "rack")))
            (tile("Disk used", size(used), html! { (fullness(used, free)) (size(free)) " free" }))
            (tile("Stored", size(space.files.bytes), aside))
            (tile("Files", number(space.files.files), count(health.chunks, "chunk")))
            (tile("Repair backlog", number(health.under_replicated), html! {
                "chunks short of copies" br; (number(health.missing)) " missing"
            }))
        }
    }
}

fn fullness(used: u64, free: u64) -> Markup {
    meter(if free < used / 9 { "straggler" } else { "map" }, used, used.saturating_add(free))
}

/// A bar for each disk.
fn disks(node: &NodeStatus) -> Markup {
    html! {
        div.disks { @for disk in &node.disks {
            div title={ (plain(&disk.path)) ": " (disk.state) ", " (size(disk.used_bytes)) " used, " (size(disk.free_bytes)) " free" } {
                @if disk.state == DiskState::Failed { (meter("failed", 1, 1)) } @else { (fullness(disk.used_bytes, disk.free_bytes)) }
            }
        } }
    }
}

fn rack(title: &str, nodes: &[&NodeStatus], scheduler: &SchedulerStatus) -> Markup {
    let rows = nodes.iter().map(|status| {
        let tone = match status.state {
            NodeState::Up => "good",
            NodeState::Draining => "busy",
            NodeState::Drained => "quiet",
            _ => "bad",
        };
        let node = html! { b { (name(&status.node.name)) } div.faint { (status.node.address) } };
        let (state, used, free) =
            (badge(tone, status.state.to_string()), size(status.used_bytes), size(status.free_bytes));
        row(&status.node.name, [&node, &state, &status.slots, &disks(status), &used, &free])
            .with_note(node_note(status, scheduler))
    });
    let columns = [Name("Node"), Badge("State"), Number("Slots"), Gauge("Disks"), Number("Used"), Number("Free")];
    let up = nodes.iter().filter(|node| node.live).count();
    card(title, format!("{up} of {} up", nodes.len()), table(columns, rows))
}

fn node_note(status: &NodeStatus, scheduler: &SchedulerStatus) -> Markup {
    html! {
        @if let Some(traits) = scheduler.nodes.get(&status.node.name) {
            @if traits.gpus > 0 { span.chip { (count(traits.gpus.into(), "GPU")) } " " }
            @if !traits.labels.is_empty() { span.chip { (traits.labels) } }
        }
        @for disk in status.disks.iter().filter(|disk| disk.state != DiskState::Good) {
            div {
                (badge(if disk.state == DiskState::Failed { "bad" } else { "warn" }, html! { "disk " (disk.state) }))
                " " samp { (name(&disk.path)) } div.faint { (prose(disk.problem.as_deref().unwrap_or_default())) }
            }
        }
    }
}

fn masters(status: &ClusterStatus) -> Markup {
    let state = |master: &MasterStatus| match master.up {
        false => badge("bad", "down"),
        true if master.name == status.leader => badge("busy", "leader"),
        true => badge("good", "up"),
    };
    let rows = status.masters.iter().map(|master| {
        let address = html! { span.faint { (master.address) } };
        row(&master.name, [&html! { b { (name(&master.name)) } }, &address, &state(master)])
    });
    card("Masters", "", table([Name("Master"), Word("Address"), Badge("State")], rows))
}

fn settings(status: &ClusterStatus) -> Markup {
    card(
        "Settings",
        "",
        html! { dl.pairs { @for (key, value) in status.settings.pairs() { div { dt { (key) } dd { (value) } } } } },
    )
}
