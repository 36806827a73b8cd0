//! A deterministic state machine, replicated over a group of masters by a Raft log.
//!
//! In this crate a *member* is one master of the group, and a *machine* is the state machine. [`Replicated`] is a
//! running member. [`chunkmill_state::ReplicatedState`] is the same state without Raft or I/O, for simulators.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod applier;
mod bootstrap;
mod change_feed;
mod disk_reserve;
mod election;
mod feed_queue;
mod handle;
mod heartbeats;
mod last_digest;
mod leading;
mod log_store;
mod machine_store;
mod member;
mod membership;
mod network;
mod raft;
mod runtime;
mod snapshot;
mod stopped_master;
#[cfg(test)]
mod tests;
mod torn_tail;

use std::io;
use std::path::{Path, PathBuf};

use chunkmill_common::rpc::NotLeader;
use chunkmill_state::{TooLarge, TooOld};

pub use bootstrap::{StateBackup, check_backup, form, form_with, is_formed, restore};
pub use change_feed::{ChangeFeed, FeedEnded, FeedReplay, FeedSnapshot};
pub use feed_queue::Redaction;
pub use handle::Replicated;

/// How a member keeps its log.
#[derive(Debug, Clone, Copy)]
pub struct LogOptions {
    /// A snapshot is taken once the log has grown by this much, or by more if the last snapshot was larger than this.
    pub snapshot_after_bytes: u64,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self { snapshot_after_bytes: 4 << 20 }
    }
}

/// Why a command got no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    /// The command may or may not have been logged: send it to the leader again under the same id.
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    #[error("{}", TooOld)]
    TooOld,
    #[error("{}", TooLarge)]
    TooLarge,
}

/// Why a member cannot start or go on.
#[derive(Debug, Clone, thiserror::Error)]
pub enum LogError {
    #[error(
        "{} holds no metadata; form a new cluster there, or bring the old one back with \"chunkmill recover\", or \
         from a backup with \"chunkmill restore\"",
        .0.display()
    )]
    NotFormed(PathBuf),
    #[error("{} already holds a cluster's metadata; move it away first", .0.display())]
    AlreadyFormed(PathBuf),
    #[error(
        "the metadata in {} cannot be read: {reason}; if a majority of the masters is running, move that folder away \
         and start this master again, else use \"chunkmill recover\", or \"chunkmill restore\" with a backup",
        folder.display()
    )]
    Damaged { folder: PathBuf, reason: String },
    #[error("cannot restore from {}: {reason}; use a file that \"chunkmill backup\" wrote", path.display())]
    BadBackup { path: PathBuf, reason: String },
    #[error("cannot write {}: {reason}", path.display())]
    Write { path: PathBuf, reason: String },
    #[error("{0}")]
    Membership(String),
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    #[error("the metadata log has stopped: {0}; mend the cause and start this master again")]
    Stopped(String),
}

impl LogError {
    fn damaged(folder: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Damaged { folder: folder.to_owned(), reason: error.to_string() }
    }

    fn write(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Write { path: path.to_owned(), reason: error.to_string() }
    }

    fn stopped(cause: impl ToString) -> Self {
        Self::Stopped(cause.to_string())
    }
}

fn invalid_data(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

/// Runs disk work off the runtime's thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
