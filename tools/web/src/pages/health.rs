//! What is wrong with the cluster. It is called healthy only if nothing is.

use chunkmill_dfs::{ClusterStatus, DiskState, NodeState, NodeStatus};
use maud::{Markup, html};

use crate::names::name;
use crate::text::count;

const MAX_NAMED: usize = 5;

pub struct Problem {
    tone: &'static str,
    summary: &'static str,
    advice: Markup,
}

/// The worst comes first.
pub fn problems(status: &ClusterStatus) -> Vec<Problem> {
    let ClusterStatus { health, nodes, masters, other_releases, .. } = status;
    let node_names =
        |is: fn(&NodeStatus) -> bool| Vec::from_iter(nodes.iter().filter(|it| is(it)).map(|it| &it.node.name));
    let dead_nodes = node_names(|node| !node.live && node.state != NodeState::Drained);
    let bad_disks = node_names(|node| node.live && node.disks.iter().any(|disk| disk.state != DiskState::Good));
    let dead_masters = Vec::from_iter(masters.iter().filter(|master| !master.up).map(|master| &master.name));
    let mut problems = Vec::new();
    let mut check =
        |is_so: bool, tone, summary, advice| problems.extend(is_so.then_some(Problem { tone, summary, advice }));
    check(
        !other_releases.is_empty(),
        "bad",
        "mixed releases",
        html! {
            "Another release runs on " (listed(&Vec::from_iter(other_releases.iter().map(|other| &other.name))))
            ". Nothing is repaired or deleted until all daemons run the same."
        },
    );
    check(
        health.missing > 0,
        "bad",
        "data missing",
        html! {
            "No live node holds " (count(health.missing, "chunk")) ". Start the dead nodes; " code { "dfs fsck" }
            " names the files."
        },
    );
    check(
        !nodes.iter().any(|node| node.live),
        "bad",
        "no node is up",
        html! {
            "No node is up, so no file can be read or written and no job can run."
        },
    );
    check(
        !dead_masters.is_empty(),
        "bad",
        "a master is down",
        html! {
            (are_down(&dead_masters)) " The cluster stops if fewer than " (masters.len() / 2 + 1) " of its "
            (masters.len()) " masters are up."
        },
    );
    check(
        !dead_nodes.is_empty(),
        "warn",
        "a node is down",
        html! {
            (are_down(&dead_nodes)) " See " code { "chunkmill doctor" } "."
        },
    );
    check(
        health.under_replicated > 0,
        "warn",
        "too few copies",
        html! {
            "There are too few copies of " (count(health.under_replicated, "chunk"))
            ". Those of a dead node are rebuilt after " code { "repair-after" } "."
        },
    );
    check(
        !bad_disks.is_empty(),
        "warn",
        "a disk is at fault",
        html! {
            "A disk has failed or takes no writes on " (listed(&bad_disks)) "."
        },
    );
    for master in masters {
        let advice = html! { (name(&master.name)) ": " (master.problem.as_deref().unwrap_or_default()) "." };
        check(master.problem.is_some(), "warn", "a disk is at fault", advice);
    }
    check(
        health.safe_mode,
        "warn",
        "safe mode",
        html! {
            "The master started from a backup or an old copy, and deletes nothing. See " code { "chunkmill kept" }
            ", then run " code { "chunkmill release" } "."
        },
    );
    check(!health.complete, "busy", "gathering reports", html! {});
    problems
}

/// The script takes it back, by its id, when the page goes stale.
pub fn badge(problems: &[Problem]) -> Markup {
    let (tone, summary) = problems.first().map_or(("good", "healthy"), |worst| (worst.tone, worst.summary));
    html! { span #health .badge.(tone) { (summary) } }
}

pub fn alerts(problems: &[Problem]) -> Markup {
    html! {
        @for Problem { tone, summary, advice } in problems.iter().filter(|problem| !problem.advice.0.is_empty()) {
            p.alert.(tone) data-key=(summary) { (advice) }
        }
    }
}

fn are_down(names: &[&String]) -> Markup {
    html! { b { (listed(names)) @if names.len() == 1 { " is down." } @else { " are down." } } }
}

fn listed(names: &[&String]) -> Markup {
    html! {
        @for (index, text) in names.iter().take(MAX_NAMED).enumerate() { @if index > 0 { ", " } (name(text)) }
        @if names.len() > MAX_NAMED { " and " (names.len() - MAX_NAMED) " more" }
    }
}
