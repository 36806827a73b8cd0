//! Why a node cannot start, or must stop.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use chunkmill_common::identity::IdentityError;
use chunkmill_common::lock::LockError;

/// Why a node cannot start.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Label(#[from] IdentityError),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Lock(#[from] LockError),
}

impl NodeError {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

/// Why the leader has refused a node's process.
#[derive(Debug, thiserror::Error)]
#[error(
    "{name} is already running at {running_at}, from another copy of this folder. To move the node, stop that one \
     first; to add a node, have it join with an empty folder (see \"chunkmill invite\")"
)]
pub struct DuplicateNode {
    pub(crate) name: String,
    pub(crate) running_at: SocketAddr,
}
