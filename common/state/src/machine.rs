//! What a replicated state machine is, and all that it may know of the world.

use alloc::format;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{CodecError, Format};
use crate::{Digest, Migrate};

/// A value that can be sent or stored.
pub trait Message: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Message for T {}

/// What the log replicates. Its clone must be cheap, since a snapshot is written from one while commands go on.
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

    /// The last command of an earlier version has been replayed, so whatever only its rules needed can go.
    fn finish_migration(&mut self) {}

    /// Notes that a new leader has taken over, ahead of any command of its own.
    fn begin_era(&mut self, _context: Context) {}

    /// Whether a master of this name, which the group does not have, may join it.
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
    /// Of a group that goes by a single clock.
    pub fn at(ms: u64) -> Self {
        Self { unix_ms: ms, uptime_ms: ms }
    }
}

/// All that a command may know of the world. Every member sees the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Context {
    /// Rises with every command and every era.
    pub index: u64,
    /// The leader's Unix time, held from falling unless it is set back by over an hour. It is only for showing.
    pub time_ms: u64,
    /// What things expire by; see [`Time::uptime_ms`].
    pub uptime_ms: u64,
    /// Chosen at random by each leader, so that a master started from an old copy repeats no id.
    pub era: u64,
    /// Raised by each restore from a backup.
    pub generation: u64,
    pub random: u64,
}

/// One leader's unbroken spell of leading. A later one compares greater.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaderEpoch {
    pub generation: u64,
    /// Counts the eras in the log. Raft's own term would not do: openraft may elect two leaders in turn in one term,
    /// and lets a restarted leader keep its term.
    pub term: u64,
}

/// Follows the machine on every member, to keep state that is not logged.
///
/// It is called in log order with the machine locked, so it must be brief and must not call back into the log.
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
