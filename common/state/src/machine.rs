//! The trait of a replicated state machine, and the context that its commands are given.

use alloc::format;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{CodecError, Format};
use crate::{Digest, Migrate};

/// A value that can be sent or stored.
pub trait Message: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Message for T {}

/// The state machine that the log replicates. Cloning must be cheap: snapshots are written from a clone, while commands
/// continue.
pub trait Machine: Default + Clone + Message + Migrate + Digest {
    /// The version of the encoding of the whole [`crate::ReplicatedState`], of its commands, and of what they do.
    const FORMAT: Format;
    type Command: Message;
    /// Answers are stored for retries, so this type changes only by new last variants.
    type Answer: Message + Clone;

    /// Carries out a command. The result must depend on nothing but the arguments.
    fn apply(&mut self, context: Context, command: Self::Command) -> Self::Answer;

    /// Carries out a command of an earlier version, by that version's rules.
    fn replay(&mut self, version: u16, _context: Context, _command: &[u8]) -> Result<Self::Answer, CodecError> {
        Err(CodecError::Malformed(format!("no command has version {version}")))
    }

    /// Called after the last command of an earlier version is replayed. Drops what only that version's rules needed.
    fn finish_migration(&mut self) {}

    /// Called when a new leader takes over, before any of its commands. An era is one leader's run of log entries.
    fn begin_era(&mut self, _context: Context) {}

    /// Whether a master of this name, which is not in the Raft group, may join it.
    fn admits_master(&self, _name: &str) -> bool {
        false
    }
}

/// What the leader's two clocks showed when it made an entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time {
    pub unix_ms: u64,
    /// How long the group has had a leader, by the leaders' monotonic clocks. A wrong date does not move it.
    pub uptime_ms: u64,
}

impl Time {
    /// A time at which the date and the uptime are both `ms`.
    pub fn at(ms: u64) -> Self {
        Self { unix_ms: ms, uptime_ms: ms }
    }
}

/// A command's only inputs besides itself and the state. They are the same on every master.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Context {
    /// Rises with every command and every era.
    pub index: u64,
    /// The leader's Unix time, for display only. It never falls, unless the clock is set back by over an hour.
    pub time_ms: u64,
    /// The clock by which things expire; see [`Time::uptime_ms`].
    pub uptime_ms: u64,
    /// Identifies the leader's era. It is random, so that a master started from an old copy never repeats an id.
    pub era: u64,
    /// Raised by each restore from a backup.
    pub generation: u64,
    pub random: u64,
}

/// One leader's unbroken period of leadership. A later epoch compares greater.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaderEpoch {
    pub generation: u64,
    /// Counts the eras in the log. It is not Raft's term, because openraft may elect two leaders in turn in one term,
    /// and lets a restarted leader keep its term.
    pub term: u64,
}

/// Watches the state machine on every master, to maintain state that is not logged.
///
/// It is called in log order with the machine locked, so it must be quick and must not call back into the log.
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

/// The largest encoded command that may be logged.
pub const MAX_COMMAND_BYTES: usize = 12 << 20;

/// A command that is too large for the log.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the request is over the limit of {} MiB; make it in smaller parts", MAX_COMMAND_BYTES >> 20)]
pub struct TooLarge;
