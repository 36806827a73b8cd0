//! Why an attempt failed, as its worker reports it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: FailureCause,
    /// Completes "map-00003 failed on node-1: ", perhaps over several lines.
    pub message: String,
}

/// What must change for another attempt to do better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureCause {
    /// Nothing can: the job fails.
    Job,
    /// Luck, or perhaps the node.
    Task,
    Node,
    /// The node, whose disk is full.
    Space,
    /// A map's output, which has been reported lost.
    Shuffle,
    /// The file system, which lacks a node or a leader.
    Storage,
}

impl Failure {
    pub fn new(cause: FailureCause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    /// Leaves out the middle of a long message, which may quote a whole record and must fit into the log.
    pub fn abridge(&mut self) {
        const HEAD_BYTES: usize = 2 << 10;
        const TAIL_BYTES: usize = 6 << 10;
        let message = &mut self.message;
        let (start, end) = (
            message.floor_char_boundary(HEAD_BYTES),
            message.floor_char_boundary(message.len().saturating_sub(TAIL_BYTES)),
        );
        if start < end {
            message.replace_range(start..end, &format!(" [{} bytes left out] ", end - start));
        }
    }

    pub fn misbehaved(how: impl std::fmt::Display) -> Self {
        Self::new(FailureCause::Task, format!("the job's program broke the task protocol: {how}"))
    }

    /// Trouble with the node's own disk or resources.
    pub fn machine(message: impl Into<String>) -> Self {
        let message = message.into();
        let full = [libc::ENOSPC, libc::EDQUOT].iter().any(|code| message.contains(&format!("(os error {code})")));
        Self { cause: if full { FailureCause::Space } else { FailureCause::Node }, message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_start_and_its_end() {
        let mut failure = Failure::new(FailureCause::Task, format!("bad line {}\nInput: /a", "é".repeat(8 << 20)));
        failure.abridge();
        let message = failure.message;
        assert!(message.len() < 9 << 10 && message.starts_with("bad line é") && message.ends_with("é\nInput: /a"));
    }
}
