//! A change feed: a snapshot of the state and then each change, without secrets, for a copy outside the Raft group.
//!
//! A [`ChangeFeed`] produces the bytes, and a [`FeedReplay`] rebuilds the state from them. They are a stored format.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use chunkmill_common::codec;
use chunkmill_common::task::lock;
use chunkmill_state::{LeaderEpoch, Machine, ReplicatedState};
use serde::{Deserialize, Serialize};

use crate::applier::{self, LiveState};
use crate::feed_queue::{FeedCommand, FeedQueue, MAX_QUEUED_BYTES, Redaction};
use crate::{StateBackup, invalid_data};

/// A piece holds commands up to this size in total, or one larger command.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
enum FeedPiece {
    Commands(Vec<FeedCommand>),
    /// What the commands so far must lead to, which a replay checks.
    Check {
        uptime_ms: u64,
        digest: u64,
    },
}

/// The changes to a member's state since its [`FeedSnapshot`], for as long as one epoch lasts.
pub struct ChangeFeed<M: Machine> {
    live: Arc<LiveState<M>>,
    epoch: LeaderEpoch,
    queue: Arc<Mutex<FeedQueue>>,
}

/// Why a feed has no more changes to give.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FeedEnded {
    #[error("another leader has taken over")]
    Deposed,
    #[error("it has fallen over {} MiB behind", MAX_QUEUED_BYTES >> 20)]
    Behind,
}

/// The snapshot with which a feed starts.
pub struct FeedSnapshot<M: Machine> {
    state: ReplicatedState<M>,
    redact: fn(&mut M),
}

impl<M: Machine> FeedSnapshot<M> {
    /// Writes the state, which takes as long as writing any snapshot.
    pub fn write(mut self, writer: &mut dyn Write) -> io::Result<()> {
        (self.redact)(self.state.machine_mut());
        self.state.forget_answers();
        applier::state_writer(self.state)(writer)
    }
}

impl<M: Machine> ChangeFeed<M> {
    pub(super) fn open(
        live: Arc<LiveState<M>>,
        epoch: LeaderEpoch,
        redaction: Redaction<M>,
    ) -> Result<(FeedSnapshot<M>, Self), FeedEnded> {
        let state = live.state();
        if state.epoch() != epoch {
            return Err(FeedEnded::Deposed);
        }
        let snapshot = FeedSnapshot { state: state.clone(), redact: redaction.machine };
        let queue = lock(&live.feeds).open(redaction, state.index());
        drop(state);
        Ok((snapshot, Self { live, epoch, queue }))
    }

    /// Whether no command has been applied since the last [`Self::take`].
    pub fn is_empty(&self) -> bool {
        lock(&self.queue).bytes == 0
    }

    /// Returns the changes since the last call, in pieces that each fit a message, and the result of `look` on the
    /// state machine that they lead to.
    pub fn take<R>(&mut self, look: impl FnOnce(&M) -> R) -> Result<(Vec<Bytes>, R), FeedEnded> {
        let state = self.live.state();
        let mut queue = lock(&self.queue);
        if state.epoch() != self.epoch {
            return Err(FeedEnded::Deposed);
        } else if queue.bytes > MAX_QUEUED_BYTES {
            return Err(FeedEnded::Behind);
        }
        let mut commands = std::mem::take(&mut *queue).commands.into_iter().peekable();
        let check = FeedPiece::Check { uptime_ms: state.uptime_ms(), digest: state.digest() };
        let seen = look(state.machine());
        drop((queue, state));
        let pieces = std::iter::from_fn(|| {
            let mut piece = vec![commands.next()?];
            let mut bytes = piece[0].size();
            while let Some(next) = commands.next_if(|next| bytes + next.size() <= PIECE_BYTES) {
                bytes += next.size();
                piece.push(next);
            }
            Some(FeedPiece::Commands(piece))
        });
        Ok((pieces.chain([check]).map(|piece| codec::encode(&piece).into()).collect(), seen))
    }
}

/// A state that is being rebuilt from a feed. After an error it must be discarded.
pub struct FeedReplay<M: Machine>(ReplicatedState<M>);

impl<M: Machine> FeedReplay<M> {
    pub fn from_snapshot(mut snapshot: impl Read) -> io::Result<Self> {
        applier::load_state(&mut snapshot).map(Self)
    }

    pub fn apply(&mut self, piece: &[u8]) -> io::Result<()> {
        match codec::decode(piece)? {
            FeedPiece::Commands(commands) => {
                for FeedCommand { time, random, command } in commands {
                    drop(self.0.apply_logged(time, random, None, &command, &mut ())?);
                }
            }
            FeedPiece::Check { uptime_ms, digest } => {
                self.0.pass_time(uptime_ms);
                if !self.0.is_migrating() && self.0.digest() != digest {
                    return Err(invalid_data("its changes lead to another state here than they did on the master"));
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> StateBackup<M> {
        self.0.into()
    }
}
