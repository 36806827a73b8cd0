//! What a master says and refuses while its own disk is full.

use chunkmill_common::durable::DiskSpace;
use chunkmill_common::rpc::RequestId;
use chunkmill_dfs_protocol::MetadataRequest;
use chunkmill_dfs_state::Refusal;

use crate::server::{ActiveLeader, DfsMachine};

/// An older request may be a repeat of one that waits in the log, and so cannot be told that it was refused.
const FIRST_TRY_MS: u64 = 50;

pub(crate) fn problem(space: DiskSpace) -> Option<&'static str> {
    match space {
        DiskSpace::Enough => None,
        DiskSpace::Reserve => Some("its disk is full, and it goes on from its reserve"),
        DiskSpace::None => Some("its disk is full and its reserve is spent, so it logs no changes"),
    }
}

impl<M: DfsMachine> ActiveLeader<M> {
    /// Refuses writes while the only master's disk is full, which keeps its reserve for removals. One of several
    /// masters instead uses up its reserve, and then lets another lead.
    pub(crate) fn check_disk(&self, id: RequestId, request: &MetadataRequest) -> Result<(), Refusal> {
        let space = self.log().disk_space();
        let remedy = match (space, request) {
            (DiskSpace::Reserve, MetadataRequest::OpenWrite { .. }) => {
                "it takes no new files until you free space there, as with \"dfs rm --skip-trash\" if a node shares the disk"
            }
            (DiskSpace::None, MetadataRequest::OpenWrite { .. }) => "free space there",
            (DiskSpace::None, MetadataRequest::Change(_)) if id.age_ms < FIRST_TRY_MS => "free space there",
            _ => return Ok(()),
        };
        match problem(space).filter(|_| self.log().members().len() == 1) {
            Some(problem) => Err(Refusal::Invalid(format!("{}: {problem}; {remedy}", self.endpoint().identity().name))),
            None => Ok(()),
        }
    }
}
