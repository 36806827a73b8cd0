//! Everything that is replicated: the machine, its clock and era, and the answers kept for retries. No I/O.

use serde::{Deserialize, Serialize};

use super::answers::{Answers, TooOld};
use super::{Context, Machine, Observer, Reign};
use crate::rpc::RequestId;

/// A clock that is further behind the log than this shows that an earlier one was wrong. Waiting for it to catch up
/// would stop all expiry.
const MENDED_CLOCK_MS: u64 = 3_600_000;

/// A [`Machine`] and what the log keeps beside it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct State<M: Machine> {
    index: u64,
    time_ms: u64,
    era: u64,
    reign: Reign,
    /// Set between a restore and the first era after it.
    restored: bool,
    answers: Answers<M::Answer>,
    machine: M,
}

impl<M: Machine> Default for State<M> {
    fn default() -> Self {
        let (reign, answers, machine) = Default::default();
        Self { index: 0, time_ms: 0, era: 0, reign, restored: false, answers, machine }
    }
}

impl<M: Machine> State<M> {
    pub fn machine(&self) -> &M {
        &self.machine
    }

    /// For a state that no group runs yet.
    pub(super) fn machine_mut(&mut self) -> &mut M {
        &mut self.machine
    }

    /// The reign that the latest era began.
    pub fn reign(&self) -> Reign {
        self.reign
    }

    /// Marks this state as brought back from a backup, so that the next era raises the generation.
    pub fn mark_restored(&mut self) {
        self.restored = true;
    }

    /// Applies a new leader's first entry.
    pub fn begin_era(&mut self, time_ms: u64, era: u64) -> Reign {
        if std::mem::take(&mut self.restored) {
            // Counting alone would give one generation twice if the same backup were restored twice.
            self.reign.generation = time_ms.max(self.reign.generation + 1);
        }
        self.reign.term += 1;
        self.era = era;
        let context = self.advance(time_ms, era);
        self.machine.begin_era(context);
        self.reign
    }

    /// Applies a command, unless its id shows it to be a repeat, which gets the first answer.
    pub fn apply(
        &mut self,
        time_ms: u64,
        random: u64,
        id: Option<RequestId>,
        command: M::Command,
    ) -> Result<M::Answer, TooOld> {
        self.apply_observed(time_ms, random, id, command, &mut ())
    }

    /// [`State::apply`], with an observer told of the command if it is applied.
    pub fn apply_observed(
        &mut self,
        time_ms: u64,
        random: u64,
        id: Option<RequestId>,
        command: M::Command,
        observer: &mut dyn Observer<M>,
    ) -> Result<M::Answer, TooOld> {
        if let Some(id) = id
            && let Some(answer) = self.answers.recall(id)?
        {
            return Ok(answer.clone());
        }
        let context = self.advance(time_ms, random);
        let answer = self.machine.apply(context, command);
        observer.applied(&self.machine, context, &answer);
        if let Some(id) = id {
            self.answers.remember(context.time_ms, id, answer.clone());
        }
        Ok(answer)
    }

    pub(super) fn index(&self) -> u64 {
        self.index
    }

    fn advance(&mut self, time_ms: u64, random: u64) -> Context {
        self.index += 1;
        if time_ms > self.time_ms || self.time_ms - time_ms > MENDED_CLOCK_MS {
            self.time_ms = time_ms;
        }
        Context { index: self.index, time_ms: self.time_ms, era: self.era, generation: self.reign.generation, random }
    }
}
