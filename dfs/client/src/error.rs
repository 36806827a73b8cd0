//! Why a client's operation fails.

use chunkmill_common::rpc::RpcError;
use chunkmill_dfs_state::{PathError, Place, Refusal};

/// Why an operation of the client failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Refused(Refusal),
    /// No answer came. Only the inner error's text is a stable API.
    #[error(transparent)]
    Network(#[from] RpcError),
    #[error("{0}")]
    Cluster(String),
    #[error("cannot use {}: {source}", .path.display())]
    LocalFile { path: std::path::PathBuf, source: std::io::Error },
    #[error("the master's answer does not fit the request; run the same release of Chunkmill everywhere")]
    UnexpectedAnswer,
    /// The bytes from `start` up to `end` cannot be had; the rest of the file may still be read.
    #[error("cannot read bytes {start} to {end} of {path}: {reason}")]
    Unreadable { path: String, start: u64, end: u64, reason: String },
    #[error("cannot write {place}: {reason}")]
    Unwritable { place: Place, reason: String },
    /// Too few nodes have free space for the next chunk.
    #[error("cannot write {place}: {reason}")]
    NoSpace { place: Place, reason: String },
}

impl Error {
    /// Whether the path, or a folder on the way to it, does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(Refusal::NotFound(_) | Refusal::NoMatch(_)))
    }

    /// Whether the caller's role or grants do not allow the request, or the caller is no member any more.
    pub fn is_denied(&self) -> bool {
        use Refusal::{MayNotRead, MayNotWrite, NoSuchMember, NotAllowed, OtherMember, Revoked};
        matches!(
            self,
            Self::Refused(
                NotAllowed | MayNotRead { .. } | MayNotWrite { .. } | NoSuchMember(_) | Revoked(_) | OtherMember(_)
            )
        )
    }
}

impl From<Refusal> for Error {
    /// The rules that a request can break are internal, so a program gets them as text.
    fn from(refusal: Refusal) -> Self {
        Self::Refused(match refusal {
            Refusal::BadRequest(rule) => Refusal::Invalid(rule.to_string()),
            refusal => refusal,
        })
    }
}

impl From<PathError> for Error {
    fn from(error: PathError) -> Self {
        Self::Refused(error.into())
    }
}
