//! Why a task failed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// The cause of a failure that the task itself could report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// The job cannot run as given, anywhere: an unknown job or parameter, a bad pattern. It is not tried again.
    Usage(String),
    /// The user's code returned an error or panicked, or a script exited badly or could not start.
    /// The position in the shared progress says on what.
    Code(String),
    /// A file split's file cannot be decoded. The message does not repeat its path.
    BadFile { file_split: u32, message: String },
    /// A segment failed its checksum or was cut.
    BadSegment { map: u32 },
    /// This machine's trouble, such as a full disk.
    Machine(String),
    /// The worker refused a request or cut a stream.
    Worker,
    /// As `BadFile`, when the file cannot be read from the middle, so that its first split was reading all of it.
    BadUnsplitFile { file_split: u32, message: String },
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Usage(message)
            | Self::Code(message)
            | Self::Machine(message)
            | Self::BadFile { message, .. }
            | Self::BadUnsplitFile { message, .. } => f.write_str(message),
            Self::BadSegment { map } => write!(f, "the output of map {map} is damaged"),
            Self::Worker => f.write_str("the worker refused a request"),
        }
    }
}

impl std::error::Error for Fault {}

/// Returns `error` if it is a fault. Otherwise its message and its causes become a fault of the given kind.
pub(crate) fn into_fault(error: Error, kind: fn(String) -> Fault) -> Fault {
    let error = match error.downcast::<Fault>() {
        Ok(fault) => return *fault,
        Err(error) => error,
    };
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    kind(message)
}
