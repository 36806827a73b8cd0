//! The front page: is all well, how full is it, and what runs.

use std::collections::BTreeMap;

use chunkmill_dfs::{ClusterStatus, DiskState, DiskStatus, NodeState, NodeStatus};
use chunkmill_mapreduce::JobReport;
use chunkmill_mapreduce_server::overview::JobCounts;
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use maud::{Markup, html};

use super::components::{badge, card, empty, meter, table, tile};
use super::{HtmlPage, jobs};
use crate::text::{count, number, size};

pub fn cluster(status: &ClusterStatus, census: JobCounts, latest: &[JsonEncoded<JobReport>]) -> HtmlPage {
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    for node in &status.nodes {
        racks.entry((node.node.rack.len(), &node.node.rack)).or_default().push(node);
    }
    let content = html! {
        div.title { h1 { "Cluster" } (health_badge(status)) }
        p.subtitle { "Led by " (status.leader) " · Chunkmill " (env!("CARGO_PKG_VERSION")) }
        @if status.health.missing > 0 {
            p.alert.bad {
                "No live node holds " (count(status.health.missing, "chunk")) ". Start the dead nodes; "
                code { "dfs fsck" } " names the files."
            }
        }
        @if status.health.safe_mode {
            p.alert.warn {
                "The master started from a backup or an old copy, and deletes nothing. See " code { "chunkmill kept" }
                ", then run " code { "chunkmill release" } "."
            }
        }
        (tiles(status, racks.len()))
        (card("Jobs", html! { (jobs::state_counts(census)) a href="/jobs" { "All jobs" } }, jobs::list(latest)))
        @if racks.is_empty() { (card("Nodes", "", empty("No node has joined yet."))) }
        div.columns { @for ((_, name), nodes) in racks { (rack(name, &nodes)) } }
        div.columns { (masters(status)) (settings(status)) }
    };
    HtmlPage::new("Cluster", "Cluster", content)
}

fn bad_disks(node: &NodeStatus) -> impl Iterator<Item = &DiskStatus> {
    node.disks.iter().filter(|disk| disk.state != DiskState::Good)
}

fn health_badge(ClusterStatus { health, nodes, masters, other_releases, .. }: &ClusterStatus) -> Markup {
    if !other_releases.is_empty() {
        badge("bad", "mixed releases")
    } else if health.missing > 0 {
        badge("bad", "data missing")
    } else if !nodes.iter().any(|node| node.live) {
        badge("bad", "no node is up")
    } else if health.under_replicated > 0 {
        badge("warn", "too few copies")
    } else if nodes.iter().any(|node| !node.live && node.state != NodeState::Drained)
        || masters.iter().any(|master| !master.up)
    {
        badge("warn", "a member is down")
    } else if nodes.iter().filter(|node| node.live).flat_map(bad_disks).next().is_some()
        || masters.iter().any(|master| master.problem.is_some())
    {
        badge("warn", "a disk is at fault")
    } else if !health.complete {
        badge("busy", "gathering reports")
    } else {
        badge("good", "healthy")
    }
}

fn tiles(ClusterStatus { nodes, space, health, .. }: &ClusterStatus, racks: usize) -> Markup {
    let live = || nodes.iter().filter(|node| node.live);
    let sum = |bytes: fn(&NodeStatus) -> u64| live().map(bytes).fold(0, u64::saturating_add);
    let (used, free) = (sum(|node| node.used_bytes), sum(|node| node.free_bytes));
    let aside = format!("{} of trash, {} of scratch", size(space.trash.bytes), size(space.scratch.bytes));
    html! {
        div.tiles {
            (tile("Nodes up", html! { (live().count()) small { " / " (nodes.len()) } }, count(racks as u64, "rack")))
            (tile("Disk used", size(used), html! { (fullness(used, free)) (size(free)) " free" }))
            (tile("Stored", size(space.files.bytes), aside))
            (tile("Files", number(space.files.files), count(health.chunks, "chunk")))
            (tile("Repair backlog", number(health.under_replicated), html! {
                "chunks short of copies; " (number(health.missing)) " missing"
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
            div title={ (disk.path) ": " (disk.state) ", " (size(disk.used_bytes)) " used, " (size(disk.free_bytes)) " free" } {
                @if disk.state == DiskState::Failed { (meter("failed", 1, 1)) } @else { (fullness(disk.used_bytes, disk.free_bytes)) }
            }
        } }
    }
}

fn rack(name: &str, nodes: &[&NodeStatus]) -> Markup {
    let rows = html! {
        @for status in nodes {
            @let tone = match status.state {
                NodeState::Up => "good",
                NodeState::Draining => "busy",
                NodeState::Drained => "quiet",
                _ => "bad",
            };
            tr {
                td { b { (status.node.name) } div.faint { (status.node.address) } }
                td { (badge(tone, status.state.to_string())) }
                td.n { (status.slots) }
                td.gauge { (disks(status)) }
                td.n { (size(status.used_bytes)) }
                td.n { (size(status.free_bytes)) }
            }
            @for disk in bad_disks(status) {
                tr.more { td.text colspan="6" {
                    (badge(if disk.state == DiskState::Failed { "bad" } else { "warn" }, html! { "disk " (disk.state) }))
                    " " samp { (disk.path) } div.faint { (disk.problem.as_deref().unwrap_or_default()) }
                } }
            }
        }
    };
    let up = nodes.iter().filter(|node| node.live).count();
    card(
        name,
        format!("{up} of {} up", nodes.len()),
        table(&["Node", "State", ">Slots", "Disks", ">Used", ">Free"], rows),
    )
}

fn masters(status: &ClusterStatus) -> Markup {
    let rows = html! {
        @for master in &status.masters {
            tr {
                td { b { (master.name) } }
                td.faint { (master.address) }
                td {
                    @if !master.up { (badge("bad", "down")) }
                    @else if master.name == status.leader { (badge("busy", "leader")) }
                    @else { (badge("good", "up")) }
                }
            }
        }
    };
    card("Masters", "", table(&["Master", "Address", "State"], rows))
}

fn settings(status: &ClusterStatus) -> Markup {
    card(
        "Settings",
        "",
        html! { dl.pairs { @for (key, value) in status.settings.pairs() { div { dt { (key) } dd { (value) } } } } },
    )
}
