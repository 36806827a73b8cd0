//! Decodes log entries and snapshots for the state machine. The rest of the crate handles them only as bytes.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};

use chunkmill_common::codec::{self, CodecError, Format};
use chunkmill_common::task::lock;
use chunkmill_state::{Machine, Observer, ReplicatedState, Time, ValueSource};
use tokio::sync::watch;

use crate::feed_queue::Feeds;
use crate::invalid_data;
use crate::raft::{ApplyOutcome, Proposal};

const BUFFER_BYTES: usize = 256 << 10;

/// Writes out the state as it was when this closure was made.
pub(super) type StateWriter = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + Send>;

/// Why a master cannot apply an entry, and so must stop there.
#[derive(Debug, thiserror::Error)]
pub(super) enum ApplyError {
    #[error("an entry cannot be read: {0}")]
    Unreadable(#[from] CodecError),
    #[error(
        "this master has come to another state than the leader that wrote the log, so it serves and deletes nothing; \
         run the build that wrote the log or, if a majority of the masters is running, move this one's raft folder \
         away; please report the bug"
    )]
    Diverged,
}

/// A state machine with its type erased, so that the log need not be generic.
pub(super) trait Applier: Send + Sync {
    fn format(&self) -> Format;

    fn apply(&self, proposal: Proposal) -> Result<ApplyOutcome, ApplyError>;

    /// The state's digest. It is `None` until the entries of earlier releases have been replayed.
    fn digest(&self) -> Option<u64>;

    fn uptime_ms(&self) -> u64;

    fn admits_master(&self, name: &str) -> bool;

    fn state_writer(&self) -> StateWriter;

    /// Replaces the state by what a [`StateWriter`] wrote.
    fn load_state(&self, reader: &mut dyn Read) -> io::Result<()>;
}

/// The state of a running member, shared between the log and its readers.
pub(super) struct LiveState<M: Machine> {
    state: RwLock<ReplicatedState<M>>,
    observer: Mutex<Box<dyn Observer<M>>>,
    pub feeds: Mutex<Feeds<M>>,
    pub applied: watch::Sender<u64>,
}

impl<M: Machine> LiveState<M> {
    pub fn new(observer: impl Observer<M>) -> Self {
        let (state, feeds) = Default::default();
        Self { state, feeds, observer: Mutex::new(Box::new(observer)), applied: watch::Sender::new(0) }
    }

    /// Ignores a poisoned lock: a panic while applying stops the log, and nothing read after that is served.
    pub fn state(&self) -> RwLockReadGuard<'_, ReplicatedState<M>> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<R>(&self, change: impl FnOnce(&mut ReplicatedState<M>, &mut dyn Observer<M>) -> R) -> R {
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut state, lock(&self.observer).as_mut());
        let index = state.index();
        drop(state);
        self.applied.send_replace(index);
        result
    }
}

impl<M: Machine> Applier for LiveState<M> {
    fn format(&self) -> Format {
        M::FORMAT
    }

    fn apply(&self, proposal: Proposal) -> Result<ApplyOutcome, ApplyError> {
        self.change(|state, observer| {
            let (time, commands) = match proposal {
                Proposal::Era { machine, time_ms, era } => {
                    return Ok(ApplyOutcome::Era(state.begin_era_of(M::FORMAT.check(&machine)?, time_ms, era)));
                }
                Proposal::Batch { epoch, .. } | Proposal::BatchV1 { epoch, .. } if epoch != state.epoch() => {
                    return Ok(ApplyOutcome::Nothing);
                }
                Proposal::BatchV1 { time_ms, commands, .. } => (Time::at(time_ms), commands),
                Proposal::Batch { digest, .. } if !state.is_migrating() && digest != state.digest() => {
                    return Err(ApplyError::Diverged);
                }
                Proposal::Batch { time, commands, .. } => {
                    state.pass_time(time.uptime_ms);
                    (time, commands)
                }
            };
            let answers = commands.into_iter().map(|logged| {
                let answer = state.apply_logged(time, logged.random, logged.id, &logged.command, observer)?;
                lock(&self.feeds).note(state, time, &logged);
                Ok(answer.map(|answer| codec::encode(&answer).into()))
            });
            answers.collect::<Result<_, _>>().map(ApplyOutcome::Answers)
        })
    }

    fn digest(&self) -> Option<u64> {
        let state = self.state();
        (!state.is_migrating()).then(|| state.digest())
    }

    fn uptime_ms(&self) -> u64 {
        self.state().uptime_ms()
    }

    fn admits_master(&self, name: &str) -> bool {
        self.state().machine().admits_master(name)
    }

    fn state_writer(&self) -> StateWriter {
        state_writer(self.state().clone())
    }

    fn load_state(&self, reader: &mut dyn Read) -> io::Result<()> {
        let loaded = load_state(reader)?;
        // Freeing a large state is slow, so the old one is dropped outside the lock.
        let _replaced = self.change(|state, observer| {
            observer.replaced(loaded.machine());
            std::mem::replace(state, loaded)
        });
        Ok(())
    }
}

pub(super) fn state_writer<M: Machine>(state: ReplicatedState<M>) -> StateWriter {
    Box::new(move |writer| {
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, writer);
        writer.write_all(&M::FORMAT.header())?;
        codec::encode_into(&(&state, state.digest()), &mut writer)?;
        writer.flush()
    })
}

pub(super) fn load_state<M: Machine>(reader: &mut dyn Read) -> io::Result<ReplicatedState<M>> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
    let mut header = [0; Format::HEADER_BYTES];
    reader.read_exact(&mut header)?;
    let version = M::FORMAT.check(&header)?;
    let state = ReplicatedState::load(version, &mut reader)?;
    if version == M::FORMAT.version && reader.next::<u64>()? != state.digest() {
        return Err(invalid_data("this build reads the snapshot as another state than the one that was saved"));
    }
    Ok(state)
}
