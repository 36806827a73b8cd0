//! Why an attempt failed, as its worker reports it.

use std::error::Error;
use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

/// Starts a line of a task's log that is for the program that submitted it, such as a pickled exception.
pub const CLIENT_LINE_PREFIX: &str = "chunkmill-for-client: ";
/// In a failure's message, the last lines of standard error follow this, each indented.
pub const STDERR_HEADING: &str = "\nIts standard error ends:";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: FailureCause,
    /// Completes "map-00003 failed on node-1: ", perhaps over several lines.
    pub message: String,
}

/// What must change for another attempt to do better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureCause {
    /// Nothing would help, so the job fails.
    Job,
    /// The task may just have been unlucky, or the node may be the cause.
    Task,
    Node,
    /// The node, whose disk is full.
    Space,
    /// A map's output, which has been reported lost.
    Shuffle,
    /// The file system, which lacks a node or a leader.
    Storage,
}

impl FailureCause {
    /// The cause for an error of the node's own I/O: [`Self::Space`] for a full disk or quota, and
    /// otherwise [`Self::Node`].
    pub fn of_io(error: &io::Error) -> Self {
        let is_full =
            |cause: &io::Error| matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        if io_causes(error).any(is_full) { Self::Space } else { Self::Node }
    }
}

/// An I/O error, and those that it wraps at any depth.
pub fn io_causes(error: &io::Error) -> impl Iterator<Item = &io::Error> {
    let chain = std::iter::successors(Some(error as &(dyn Error + 'static)), |&error| {
        match error.downcast_ref::<io::Error>() {
            // The `source` of an I/O error skips the error that it wraps.
            Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
            None => error.source(),
        }
    });
    chain.filter_map(|error| error.downcast_ref())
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

    pub fn misbehaved(how: impl Display) -> Self {
        Self::new(FailureCause::Task, format!("the job's program broke the task protocol: {how}"))
    }

    /// A fault of the node that is not an I/O error. For I/O errors use [`Self::io`], which recognises a full disk.
    pub fn machine(message: impl Into<String>) -> Self {
        Self::new(FailureCause::Node, message)
    }

    /// An error of the node's own I/O. `context` says what could not be done, as in "cannot write part-00000".
    pub fn io(context: impl Display, error: &io::Error) -> Self {
        Self::new(FailureCause::of_io(error), format!("{context}: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_or_quota_is_known_by_the_kind_of_its_error() {
        let cause = |code| Failure::io("cannot write a", &io::Error::from_raw_os_error(code)).cause;
        assert_eq!([libc::ENOSPC, libc::EDQUOT].map(cause), [FailureCause::Space; 2]);
        assert_eq!([libc::EIO, libc::EMFILE].map(cause), [FailureCause::Node; 2]);
    }

    #[test]
    fn a_full_disk_is_found_inside_other_errors_and_keeps_its_message() {
        let full = || io::Error::from_raw_os_error(libc::ENOSPC);
        let failure = Failure::io("cannot write a", &io::Error::other(io::Error::other(full())));
        assert_eq!(failure, Failure::new(FailureCause::Space, format!("cannot write a: {}", full())));
    }

    #[test]
    fn the_text_of_an_error_decides_nothing() {
        let text = io::Error::from_raw_os_error(libc::ENOSPC).to_string();
        assert_eq!(Failure::io(&text, &io::Error::other(text.clone())).cause, FailureCause::Node);
        assert_eq!(Failure::machine(text).cause, FailureCause::Node);
    }

    #[test]
    fn a_long_message_keeps_its_start_and_its_end() {
        let mut failure = Failure::new(FailureCause::Task, format!("bad line {}\nInput: /a", "é".repeat(8 << 20)));
        failure.abridge();
        let message = failure.message;
        assert!(message.len() < 9 << 10 && message.starts_with("bad line é") && message.ends_with("é\nInput: /a"));
    }
}
