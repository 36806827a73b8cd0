//! A deterministic state machine kept alike on a group of masters by a Raft log.
//!
//! [`Replicated`] is the running member. [`State`] is the same machine without Raft or I/O, for simulators.

mod answers;
mod applier;
mod forming;
mod handle;
mod leading;
mod log_store;
mod machine_store;
mod member;
mod membership;
mod network;
mod raft;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;
mod torn;

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use answers::TooOld;
pub use forming::{Backup, check_backup, form, form_with, is_formed, restore};
pub use handle::{MAX_COMMAND_BYTES, Replicated};
pub use state::State;

use crate::codec::Format;
use crate::rpc::{Message, NotLeader};

/// What the log replicates. Its clone must be cheap, since a snapshot is written from one while commands go on.
pub trait Machine: Default + Clone + Message {
    /// The version of the machine's encoding and of its commands'.
    const FORMAT: Format;
    type Command: Message;
    type Answer: Message + Clone;

    /// Carries out a command. The result must depend on nothing but the arguments.
    fn apply(&mut self, context: Context, command: Self::Command) -> Self::Answer;

    /// Notes that a new leader has taken over, ahead of any command of its own.
    fn begin_era(&mut self, _context: Context) {}

    /// Whether a master of this name, which the group does not have, may join it.
    fn admits_master(&self, _name: &str) -> bool {
        false
    }
}

/// All that a command may know of the world. Every member sees the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Context {
    /// Rises with every command and every era.
    pub index: u64,
    /// The leader's Unix time, held from falling unless it is set back by over an hour.
    pub time_ms: u64,
    /// Chosen at random by each leader, so that a master started from an old copy repeats no id.
    pub era: u64,
    /// Raised by each restore from a backup.
    pub generation: u64,
    pub random: u64,
}

/// One leader's unbroken spell of leading. A later one compares greater.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Reign {
    pub generation: u64,
    /// Counts the eras in the log. Raft's own term would not do: openraft may elect two leaders in turn in one term,
    /// and lets a restarted leader keep its term.
    pub term: u64,
}

/// Follows the machine on every member, to keep state that is not logged.
///
/// It is called in log order with the machine locked, so it must be brief and must not call back into [`Replicated`].
pub trait Observer<M: Machine>: Send + 'static {
    /// A command has been applied. A repeated request is not applied, and so is not seen here.
    fn applied(&mut self, machine: &M, context: Context, answer: &M::Answer);

    /// The machine has been loaded from a snapshot.
    fn replaced(&mut self, machine: &M);
}

impl<M: Machine> Observer<M> for () {
    fn applied(&mut self, _: &M, _: Context, _: &M::Answer) {}

    fn replaced(&mut self, _: &M) {}
}

/// How a member keeps its log.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// A snapshot is taken once the log has grown by this much, or by an eighth of the last snapshot if that is more.
    pub snapshot_after_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { snapshot_after_bytes: 16 << 20 }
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
    #[error("the request is over the limit of {} MiB; make it in smaller parts", MAX_COMMAND_BYTES >> 20)]
    TooLarge,
}

/// Why a member cannot start or go on.
#[derive(Debug, Clone, thiserror::Error)]
pub enum LogError {
    #[error(
        "{} holds no metadata; form a new cluster there, or bring the old one back with \"chunkmill restore\"",
        .0.display()
    )]
    NotFormed(PathBuf),
    #[error("{} already holds a cluster's metadata; move it away first", .0.display())]
    AlreadyFormed(PathBuf),
    #[error(
        "the metadata in {} cannot be read: {reason}; if a majority of the masters is running, move that folder away \
         and start this master again, else use \"chunkmill restore\" with a backup",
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
