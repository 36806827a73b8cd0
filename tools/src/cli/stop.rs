//! The errors that end a command with a special exit status, or without a message.

/// An error that does not end in the usual message and status 1. It is also recognised under added context.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    /// The command line makes no sense: status 2.
    #[error("{0}")]
    Usage(String),
    /// A daemon has been revoked or runs elsewhere, so starting it again is of no use: status 3.
    #[error("{0}")]
    Refused(String),
    /// The answer is no, or the output has already said what failed: status 1 and no message.
    #[error("the command failed")]
    Quietly,
    /// Nobody reads standard output any more: status 0 and no message.
    #[error("standard output is closed")]
    ClosedPipe,
}
