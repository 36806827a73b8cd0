//! Queues each applied command, without its secrets, for every open [`crate::ChangeFeed`].

use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use chunkmill_common::codec;
use chunkmill_common::task::lock;
use chunkmill_state::{Machine, ReplicatedState, Time};
use serde::{Deserialize, Serialize};

use crate::raft::LoggedCommand;

/// A feed that falls behind by more than this is ended.
pub(super) const MAX_QUEUED_BYTES: usize = if cfg!(test) { 4 << 20 } else { 256 << 20 };

/// How a state machine's secrets are removed. Neither function may affect a digest.
pub struct Redaction<M: Machine> {
    pub machine: fn(&mut M),
    /// Returns a secret-free replacement for a command that has just been applied, or `None` if it needs none.
    pub command: fn(&M, M::Command) -> Option<M::Command>,
}

/// A command in a feed. It has no request id, since a repeated request is not applied and so never enters a feed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FeedCommand {
    pub time: Time,
    pub random: u64,
    pub command: Bytes,
}

impl FeedCommand {
    pub fn size(&self) -> usize {
        self.command.len() + size_of::<Self>()
    }
}

#[derive(Default)]
pub(super) struct FeedQueue {
    pub commands: Vec<FeedCommand>,
    /// The size of the queue. Once it has passed the limit, it stays above it.
    pub bytes: usize,
}

/// The open feeds of one member.
pub(super) struct Feeds<M: Machine> {
    queues: Vec<Weak<Mutex<FeedQueue>>>,
    redaction: Option<Redaction<M>>,
    /// The state's index when it was last seen.
    index: u64,
}

impl<M: Machine> Default for Feeds<M> {
    fn default() -> Self {
        Self { queues: Vec::new(), redaction: None, index: 0 }
    }
}

impl<M: Machine> Feeds<M> {
    /// Starts a queue of the commands that follow the state with this index.
    pub fn open(&mut self, redaction: Redaction<M>, index: u64) -> Arc<Mutex<FeedQueue>> {
        let queue = Arc::default();
        self.queues.push(Arc::downgrade(&queue));
        (self.redaction, self.index) = (Some(redaction), index);
        queue
    }

    /// Queues a command if it was applied. Call this with the state locked, after each command of an entry.
    pub fn note(&mut self, state: &ReplicatedState<M>, time: Time, logged: &LoggedCommand) {
        self.queues.retain(|queue| queue.strong_count() > 0);
        let was_applied = std::mem::replace(&mut self.index, state.index()) != state.index();
        let Some(redaction) = self.redaction.as_ref().filter(|_| was_applied && !self.queues.is_empty()) else {
            return;
        };
        // If a command is skipped here, the replay fails at its next check.
        let Ok(command) = codec::decode(&logged.command) else { return };
        let stand_in = (redaction.command)(state.machine(), command);
        let command = stand_in.map_or_else(|| logged.command.clone(), |command| codec::encode(&command).into());
        let applied = FeedCommand { time, random: logged.random, command };
        for queue in self.queues.iter().filter_map(Weak::upgrade) {
            let mut queue = lock(&queue);
            queue.bytes += applied.size();
            if queue.bytes > MAX_QUEUED_BYTES {
                queue.commands = Vec::new();
            } else {
                queue.commands.push(applied.clone());
            }
        }
    }
}
