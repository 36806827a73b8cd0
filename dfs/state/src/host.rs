//! How the namespace is made part of a larger state.

use alloc::collections::BTreeMap;
use alloc::string::String;

use chunkmill_state::Machine;

use crate::{Answer, Command, HoldId, Namespace};

/// A replicated machine that contains a namespace and hands it its commands.
pub trait Host: Machine {
    fn namespace(&self) -> &Namespace;
    fn namespace_mut(&mut self) -> &mut Namespace;
    fn wrap(command: Command) -> Self::Command;
    /// `None` for one of the host's own commands, which must hold none of the cluster's secrets.
    fn unwrap_command(command: Self::Command) -> Option<Command>;
    /// `None` for the answer to one of the host's own commands.
    fn unwrap(answer: Self::Answer) -> Option<Answer>;

    /// While it does, a node is drained only once the scheduler has released it.
    fn runs_jobs(&self) -> bool {
        false
    }

    /// The id of the job that each of these holds belongs to.
    fn job_holds(&self) -> BTreeMap<HoldId, String> {
        BTreeMap::new()
    }
}

impl Host for Namespace {
    fn namespace(&self) -> &Namespace {
        self
    }

    fn namespace_mut(&mut self) -> &mut Namespace {
        self
    }

    fn wrap(command: Command) -> Command {
        command
    }

    fn unwrap_command(command: Command) -> Option<Command> {
        Some(command)
    }

    fn unwrap(answer: Answer) -> Option<Answer> {
        Some(answer)
    }
}
