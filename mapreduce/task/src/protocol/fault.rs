//! Why a task failed.

use std::{fmt, io};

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
    /// A fault of this machine, such as a lack of descriptors. Programs of earlier releases also report a full disk so.
    Machine(String),
    /// The worker refused a request or cut a stream.
    Worker,
    /// As `BadFile`, when the file cannot be read from the middle, so that its first split was reading all of it.
    BadUnsplitFile { file_split: u32, message: String },
    /// A write failed because the disk or the quota is full.
    DiskFull(String),
}

impl Fault {
    /// The fault for an error of this machine's I/O. `context` says what could not be done.
    pub fn io(context: impl fmt::Display, cause: &io::Error) -> Self {
        let message = format!("{context}: {cause}");
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull(message),
            _ => Self::Machine(message),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Usage(message)
            | Self::Code(message)
            | Self::Machine(message)
            | Self::DiskFull(message)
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

#[cfg(test)]
mod tests {
    use std::io::{Error, ErrorKind};

    use super::*;

    #[test]
    fn a_full_disk_or_quota_is_a_fault_of_its_own() {
        let fault = |kind| Fault::io("cannot write a", &Error::new(kind, "no"));
        let message = || "cannot write a: no".to_owned();
        assert_eq!(fault(ErrorKind::StorageFull), Fault::DiskFull(message()));
        assert_eq!(fault(ErrorKind::QuotaExceeded), Fault::DiskFull(message()));
        assert_eq!(fault(ErrorKind::Other), Fault::Machine(message()));
    }
}
