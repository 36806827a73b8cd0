//! What a job's code returns, and how that becomes a fault for the worker.

use std::fmt;

use crate::protocol::Fault;

/// Any error. `?` converts to it, and so does `"a message".into()`.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a job's code.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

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

/// The fault that `error` is, or else its message and causes as a fault of the given kind.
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
