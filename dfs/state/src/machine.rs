//! How the file system's state is made part of a larger one, such as a master's, which also holds jobs.

use alloc::collections::BTreeMap;
use alloc::string::String;

use chunkmill_state::Machine;

use crate::{DfsAnswer, DfsCommand, DfsState, HoldId};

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
