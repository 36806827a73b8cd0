//! Shows what is wrong with the cluster, as a badge and as alerts.

use chunkmill_dfs::ClusterStatus;
use chunkmill_dfs_protocol::health::{self, Problem};
use maud::{Markup, html};

use crate::names::name;
use crate::text::count;

const MAX_NAMED: usize = 5;

pub struct Alert {
    tone: &'static str,
    summary: &'static str,
    advice: Markup,
}

/// The worst comes first.
pub fn problems(status: &ClusterStatus) -> Vec<Alert> {
    health::problems(status).into_iter().map(|problem| describe(status, problem)).collect()
}

fn describe(status: &ClusterStatus, problem: Problem) -> Alert {
    let (tone, summary, advice) = match problem {
        Problem::MixedReleases(daemons) => (
            "bad",
            "mixed releases",
            html! {
                "Another release runs on " (listed(&daemons))
                ". Nothing is repaired or deleted until all daemons run the same."
            },
        ),
        Problem::MissingChunks(chunks) => (
            "bad",
            "data missing",
            html! {
                "No live node holds " (count(chunks, "chunk")) ". Start the dead nodes; " code { "dfs fsck" }
                " names the files."
            },
        ),
        Problem::NoNodeUp => {
            ("bad", "no node is up", html! { "No node is up, so no file can be read or written and no job can run." })
        }
        Problem::MastersDown(masters) => (
            "bad",
            "a master is down",
            html! {
                (are_down(&masters)) " The cluster stops if fewer than " (status.masters.len() / 2 + 1) " of its "
                (status.masters.len()) " masters are up."
            },
        ),
        Problem::NodesDown(nodes) => {
            ("warn", "a node is down", html! { (are_down(&nodes)) " See " code { "chunkmill doctor" } "." })
        }
        Problem::UnderReplicatedChunks(chunks) => (
            "warn",
            "too few copies",
            html! {
                "There are too few copies of " (count(chunks, "chunk"))
                ". Those of a dead node are rebuilt after " code { "repair-after" } "."
            },
        ),
        Problem::NodeDisks(nodes) => {
            ("warn", "a disk is at fault", html! { "A disk has failed or takes no writes on " (listed(&nodes)) "." })
        }
        Problem::MasterDisk { master, problem } => {
            ("warn", "a disk is at fault", html! { (name(master)) ": " (problem) "." })
        }
        Problem::SafeMode => (
            "warn",
            "safe mode",
            html! {
                "The master started from a backup or an old copy, and deletes nothing. See " code { "chunkmill kept" }
                ", then run " code { "chunkmill release" } "."
            },
        ),
        Problem::GatheringReports => ("busy", "gathering reports", html! {}),
    };
    Alert { tone, summary, advice }
}

/// The script takes it back, by its id, when the page goes stale.
pub fn badge(problems: &[Alert]) -> Markup {
    let (tone, summary) = problems.first().map_or(("good", "healthy"), |worst| (worst.tone, worst.summary));
    html! { span #health .badge.(tone) { (summary) } }
}

pub fn alerts(problems: &[Alert]) -> Markup {
    html! {
        @for Alert { tone, summary, advice } in problems.iter().filter(|problem| !problem.advice.0.is_empty()) {
            p.alert.(tone) data-key=(summary) { (advice) }
        }
    }
}

fn are_down(names: &[&str]) -> Markup {
    html! { b { (listed(names)) @if names.len() == 1 { " is down." } @else { " are down." } } }
}

fn listed(names: &[&str]) -> Markup {
    html! {
        @for (index, text) in names.iter().take(MAX_NAMED).enumerate() { @if index > 0 { ", " } (name(text)) }
        @if names.len() > MAX_NAMED { " and " (names.len() - MAX_NAMED) " more" }
    }
}
