//! Decides what is wrong with a cluster, for the status command and the status pages alike.

use crate::status::{ClusterStatus, DiskState, NodeState, NodeStatus};

/// The lists name the daemons concerned, and are never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem<'a> {
    MixedReleases(Vec<&'a str>),
    MissingChunks(u64),
    NoNodeUp,
    MastersDown(Vec<&'a str>),
    NodesDown(Vec<&'a str>),
    UnderReplicatedChunks(u64),
    /// These nodes have a disk that has failed or takes no writes.
    NodeDisks(Vec<&'a str>),
    MasterDisk {
        master: &'a str,
        problem: &'a str,
    },
    SafeMode,
    GatheringReports,
}

/// The worst comes first. A cluster is healthy only if there is none.
pub fn problems(status: &ClusterStatus) -> Vec<Problem<'_>> {
    let ClusterStatus { health, nodes, masters, other_releases, .. } = status;
    let nodes_that = |is: fn(&NodeStatus) -> bool| any(nodes.iter().filter(|it| is(it)).map(|it| &it.node.name));
    let first = [
        any(other_releases.iter().map(|other| &other.name)).map(Problem::MixedReleases),
        (health.missing > 0).then_some(Problem::MissingChunks(health.missing)),
        nodes.iter().all(|node| !node.live).then_some(Problem::NoNodeUp),
        any(masters.iter().filter(|master| !master.up).map(|master| &master.name)).map(Problem::MastersDown),
        nodes_that(|node| !node.live && node.state != NodeState::Drained).map(Problem::NodesDown),
        (health.under_replicated > 0).then_some(Problem::UnderReplicatedChunks(health.under_replicated)),
        nodes_that(|node| node.live && node.disks.iter().any(|disk| disk.state != DiskState::Good))
            .map(Problem::NodeDisks),
    ];
    let master_disks =
        masters.iter().map(|it| Some(Problem::MasterDisk { master: &it.name, problem: it.problem.as_deref()? }));
    let last = [health.safe_mode.then_some(Problem::SafeMode), (!health.complete).then_some(Problem::GatheringReports)];
    first.into_iter().chain(master_disks).chain(last).flatten().collect()
}

fn any<'a>(names: impl Iterator<Item = &'a String>) -> Option<Vec<&'a str>> {
    Some(Vec::from_iter(names.map(String::as_str))).filter(|names| !names.is_empty())
}
