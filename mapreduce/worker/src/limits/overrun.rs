//! Why a task was killed for a limit on all tasks, as its user is told.

use std::fmt;

use bytesize::ByteSize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Memory,
    /// Threads count.
    Processes,
}

#[derive(Clone, Copy, Debug)]
pub struct Overrun {
    pub resource: Resource,
    pub used: u64,
    /// It is absent if the task alone passed the limit.
    pub share: Option<u64>,
    /// For all tasks together.
    pub limit: u64,
    /// What changes the limit. It is absent if the machine has no more to spare.
    pub setting: Option<&'static str>,
    /// The limit is only what the machine could spare at that moment.
    pub is_shortage: bool,
}

impl Overrun {
    /// Otherwise the task might do well beside other tasks and programs, so nothing in its input may be skipped for this.
    pub fn is_own_fault(&self) -> bool {
        !self.is_shortage && self.used > self.limit
    }

    /// For the list of the files that `--each-file` has skipped.
    pub fn what_a_command_did(&self) -> &'static str {
        match self.resource {
            Resource::Memory => "the command used more memory than all tasks together may",
            Resource::Processes => "the command had more processes and threads than all tasks together may",
        }
    }
}

impl fmt::Display for Overrun {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amount = |amount: u64| match self.resource {
            Resource::Memory => ByteSize(amount).to_string(),
            Resource::Processes => amount.to_string(),
        };
        let (used, limit) = (amount(self.used), amount(self.limit));
        let remedy = match self.resource {
            Resource::Memory => {
                write!(out, "it was killed for memory at a peak of {used}")?;
                "Make it use less, or reserve what it needs with --memory"
            }
            Resource::Processes => {
                write!(out, "it was killed for having {used} processes and threads")?;
                "Make it start fewer, or give it a larger share with --cores"
            }
        };
        if let Some(share) = self.share {
            write!(out, ", over its share of {}", amount(share))?;
        }
        write!(out, "; all tasks together may have {limit}")?;
        match self.setting {
            Some(setting) => write!(out, "\n{remedy}, or raise {setting}."),
            None => write!(out, ", which is all that the machine can spare\n{remedy}."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_at_fault_only_if_it_alone_passes_a_fixed_limit() {
        let is_own_fault = |(used, is_shortage)| {
            Overrun { resource: Resource::Memory, used, share: None, limit: 10, setting: None, is_shortage }
                .is_own_fault()
        };
        assert_eq!([(11, false), (9, false), (11, true)].map(is_own_fault), [true, false, false]);
    }
}
