//! How the file system's state is made part of a larger one, such as a master's, which also holds jobs.

use alloc::collections::BTreeMap;
use alloc::string::String;

use chunkmill_state::Machine;

use crate::{DfsAnswer, DfsCommand, DfsState, HoldId, Place, QuotaUse, Refusal, WriteTarget};

/// A state machine that contains a [`DfsState`], and passes the file system's commands on to it.
pub trait DfsMachine: Machine {
    fn dfs(&self) -> &DfsState;
    fn dfs_mut(&mut self) -> &mut DfsState;
    fn wrap(command: DfsCommand) -> Self::Command;
    /// `None` for one of the machine's own commands, which must hold none of the cluster's secrets.
    fn unwrap_command(command: Self::Command) -> Option<DfsCommand>;
    /// `None` for the answer to one of the machine's own commands.
    fn unwrap(answer: Self::Answer) -> Option<DfsAnswer>;

    /// Whether any job is running. While one is, a node is drained only once the scheduler has released it.
    fn runs_jobs(&self) -> bool {
        false
    }

    /// The id of the job that each of these holds belongs to.
    fn job_holds(&self) -> BTreeMap<HoldId, String> {
        BTreeMap::new()
    }

    /// If a file at this place in a hold is a job's output: the job's output folder, and its size with what has been
    /// committed so far and with this file empty.
    fn job_output_of(&self, _file: &Place) -> Option<(Place, QuotaUse)> {
        None
    }

    /// The bytes in a member's holds that are their jobs' pinned input, and so take no space of their own.
    fn pinned_bytes_of(&self, _member: &str) -> u64 {
        0
    }

    /// Checks that a write of `bytes` would fit the quotas where it is going to end up, so that one that cannot stops
    /// early. Returns how many bytes more would fit, if there is a limit.
    fn check_write_quota(&self, target: &WriteTarget, bytes: u64) -> Result<Option<u64>, Refusal> {
        let (DfsState { namespace, s3, .. }, place) = (self.dfs(), &target.place);
        if place.hold.is_none() || !namespace.has_quotas() {
            return namespace.check_write_quota(target, bytes);
        }
        match s3.uploads.destination_of(namespace, place).or_else(|| self.job_output_of(place)) {
            Some((destination, rest)) => {
                namespace.check_quota(&destination, rest + QuotaUse { space: bytes, files: 0 })
            }
            None => Ok(None),
        }
    }
}

impl DfsMachine for DfsState {
    fn dfs(&self) -> &DfsState {
        self
    }

    fn dfs_mut(&mut self) -> &mut DfsState {
        self
    }

    fn wrap(command: DfsCommand) -> DfsCommand {
        command
    }

    fn unwrap_command(command: DfsCommand) -> Option<DfsCommand> {
        Some(command)
    }

    fn unwrap(answer: DfsAnswer) -> Option<DfsAnswer> {
        Some(answer)
    }
}
