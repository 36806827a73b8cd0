//! Everything that is replicated: the state machine, its clocks and era, and the answers kept for retries.

use core::convert::Infallible;

use serde::{Deserialize, Serialize};

use crate::answers::Answers;
use crate::codec::{self, CodecError};
use crate::{Context, DigestHasher, LeaderEpoch, Machine, Migrate, Observer, RequestId, Time, TooOld, ValueSource};

/// If the leader's clock is further behind the log's time than this, an earlier clock was wrong, and the time falls.
const CLOCK_RESET_THRESHOLD_MS: u64 = 3_600_000;

/// A [`Machine`] and what the log keeps beside it.
#[derive(Clone, Serialize)]
#[serde(bound = "")]
pub struct ReplicatedState<M: Machine> {
    position: LogProgress<M::Answer>,
    machine: M,
}

/// How far the log has come.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LogProgress<A> {
    /// The format version of the present era's commands.
    pub version: u16,
    pub index: u64,
    pub time_ms: u64,
    pub uptime_ms: u64,
    pub era: u64,
    pub epoch: LeaderEpoch,
    /// Set between a restore and the first era after it.
    pub restored: bool,
    pub answers: Answers<A>,
}

impl<M: Machine> Default for ReplicatedState<M> {
    fn default() -> Self {
        let (index, time_ms, uptime_ms, era, epoch, restored, answers, machine) = Default::default();
        let version = M::FORMAT.version;
        Self { position: LogProgress { version, index, time_ms, uptime_ms, era, epoch, restored, answers }, machine }
    }
}

impl<M: Machine> ReplicatedState<M> {
    /// Reads a state that was stored in this version or an earlier one.
    pub fn load(version: u16, source: &mut impl ValueSource) -> Result<Self, CodecError> {
        Ok(Self { position: LogProgress::load(version, source)?, machine: M::load(version, source)? })
    }

    pub fn machine(&self) -> &M {
        &self.machine
    }

    /// Changes the machine directly, which is only for a state that no Raft group runs yet.
    pub fn machine_mut(&mut self) -> &mut M {
        &mut self.machine
    }

    /// The epoch that the latest era began.
    pub fn epoch(&self) -> LeaderEpoch {
        self.position.epoch
    }

    pub fn index(&self) -> u64 {
        self.position.index
    }

    pub fn uptime_ms(&self) -> u64 {
        self.position.uptime_ms
    }

    /// Whether the commands that come next are an earlier release's.
    pub fn is_migrating(&self) -> bool {
        self.position.version < M::FORMAT.version
    }

    /// Equal on all masters that have applied the same entries. It covers no secret, answer or message.
    pub fn digest(&self) -> u64 {
        let LogProgress { index, time_ms, uptime_ms, era, epoch, .. } = self.position;
        let mut hasher = DigestHasher::default();
        self.machine.feed(hasher.add(&(index, time_ms, uptime_ms, era, epoch)));
        hasher.finish()
    }

    /// Marks this state as brought back from a backup, so that the next era raises the generation.
    pub fn mark_restored(&mut self) {
        self.position.restored = true;
    }

    /// Drops the answers kept for retries, in a copy of the state that will get no retries.
    pub fn forget_answers(&mut self) {
        self.position.answers = Answers::default();
    }

    /// Applies a new leader's first entry.
    pub fn begin_era(&mut self, time_ms: u64, era: u64) -> LeaderEpoch {
        self.begin_era_of(M::FORMAT.version, time_ms, era)
    }

    /// As [`ReplicatedState::begin_era`], for a leader whose commands are of `version`.
    pub fn begin_era_of(&mut self, version: u16, time_ms: u64, era: u64) -> LeaderEpoch {
        if self.is_migrating() && version == M::FORMAT.version {
            self.machine.finish_migration();
        }
        let position = &mut self.position;
        if core::mem::take(&mut position.restored) {
            // A counter alone would repeat a generation if the same backup were restored twice.
            position.epoch.generation = time_ms.max(position.epoch.generation + 1);
        }
        (position.version, position.era) = (version, era);
        position.epoch.term += 1;
        let context = self.advance(Time { unix_ms: time_ms, uptime_ms: 0 }, era);
        self.machine.begin_era(context);
        self.epoch()
    }

    /// Records the uptime, so that the next leader continues from it even if no command has come.
    pub fn pass_time(&mut self, uptime_ms: u64) {
        self.position.uptime_ms = self.position.uptime_ms.max(uptime_ms);
    }

    /// Applies a command, unless its id shows it to be a repeat, which gets the first answer.
    pub fn apply(
        &mut self,
        time: Time,
        random: u64,
        id: Option<RequestId>,
        command: M::Command,
    ) -> Result<M::Answer, TooOld> {
        let apply = |machine: &mut M, context| Ok::<_, Infallible>(machine.apply(context, command));
        let Ok(answer) = self.apply_once(time, random, id, apply);
        answer
    }

    /// [`ReplicatedState::apply`] for an encoded command from the log. The observer is told if it is applied.
    pub fn apply_logged(
        &mut self,
        time: Time,
        random: u64,
        id: Option<RequestId>,
        command: &[u8],
        observer: &mut dyn Observer<M>,
    ) -> Result<Result<M::Answer, TooOld>, CodecError> {
        let earlier = self.is_migrating().then_some(self.position.version);
        self.apply_once(time, random, id, |machine, context| {
            let answer = match earlier {
                Some(version) => machine.replay(version, context, command)?,
                None => machine.apply(context, codec::decode(command)?),
            };
            observer.applied(machine, context, &answer);
            Ok(answer)
        })
    }

    fn apply_once<E>(
        &mut self,
        time: Time,
        random: u64,
        id: Option<RequestId>,
        apply: impl FnOnce(&mut M, Context) -> Result<M::Answer, E>,
    ) -> Result<Result<M::Answer, TooOld>, E> {
        if let Some(repeat) = id.and_then(|id| self.position.answers.recall(id).transpose()) {
            return Ok(repeat.cloned());
        }
        let context = self.advance(time, random);
        let answer = apply(&mut self.machine, context)?;
        if let Some(id) = id {
            self.position.answers.remember(context.uptime_ms, id, answer.clone());
        }
        Ok(Ok(answer))
    }

    fn advance(&mut self, time: Time, random: u64) -> Context {
        self.pass_time(time.uptime_ms);
        let position = &mut self.position;
        position.index += 1;
        if time.unix_ms > position.time_ms || position.time_ms - time.unix_ms > CLOCK_RESET_THRESHOLD_MS {
            position.time_ms = time.unix_ms;
        }
        if position.version == 1 {
            position.uptime_ms = position.time_ms;
        }
        let LogProgress { index, time_ms, uptime_ms, era, epoch: LeaderEpoch { generation, .. }, .. } = *position;
        Context { index, time_ms, uptime_ms, era, generation, random }
    }
}
