//! Turns the leader's status into findings about chunks and copies of the metadata. It does no I/O.

use chunkmill_common::units::count;
use chunkmill_dfs::{Health, MetadataCopy};

use super::diagnosis::DoctorFinding;

pub fn missing_chunks(health: &Health, has_dead_node: bool) -> Option<DoctorFinding> {
    let remedy = match (has_dead_node, health.safe_mode) {
        (true, _) => "start the nodes that are down; \"dfs fsck\" names the files",
        (false, true) => {
            "every node is up, so these are likely of files that were removed or replaced after the backup; \
             \"dfs fsck\" names them: remove them or put them again, and run \"dfs trash empty\" after the release"
        }
        (false, false) => {
            "mend any disk that has failed; otherwise remove or put again the files that \"dfs fsck\" names, and run \
             \"dfs trash empty\""
        }
    };
    let problem = format!("no node that is up holds {}", count(health.missing, "chunk"));
    (health.missing > 0 && health.complete).then(|| DoctorFinding::general("data", problem, remedy))
}

pub fn safe_mode(health: &Health, copies: &[MetadataCopy]) -> Option<DoctorFinding> {
    let mut problem = "the cluster has gone back to earlier metadata, and deletes nothing".to_owned();
    if copies.iter().any(|copy| copy.is_newer) {
        problem += "; the nodes keep their newer copies of the metadata, so they get none of the present changes";
    }
    let remedy = "check it with \"dfs fsck\" and \"chunkmill kept\", and run \"chunkmill release\"";
    health.safe_mode.then(|| DoctorFinding::general("metadata", problem, remedy).into_warning())
}

pub fn stale_copy(copy: &MetadataCopy) -> Option<DoctorFinding> {
    let (node, cause) = (&copy.node, copy.problem.as_ref().filter(|_| !copy.is_newer)?);
    let problem = format!("the copy of the metadata on {node} is not being updated ({cause})");
    let finding = DoctorFinding::general("metadata", problem, "see that node's log, and the disk of its folder");
    Some(DoctorFinding { member: Some(node.clone()), ..finding.into_warning() })
}
