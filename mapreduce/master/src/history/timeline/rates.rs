//! Bytes moved over time, in a bounded number of steps that grow as the job goes on.

use std::ops::Range;

use chunkmill_task::protocol::Counters;
use serde::{Deserialize, Serialize};

const MAX_STEPS: u64 = 160;
const FIRST_STEP_MS: u64 = 4;

/// The three rates of the MapReduce paper's figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Input,
    Shuffle,
    Output,
}

impl Flow {
    pub const ALL: [Self; 3] = [Self::Input, Self::Shuffle, Self::Output];

    /// The engine's counter of this flow.
    pub fn read(self, counters: &Counters) -> u64 {
        let name = match self {
            Self::Input => "map_input_bytes",
            Self::Shuffle => "shuffle_bytes",
            Self::Output => "output_bytes",
        };
        counters.get("task").and_then(|group| group.get(name)).map_or(0, |&bytes| bytes.max(0) as u64)
    }
}

/// It counts the work of every attempt, also that which was done twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rates {
    doublings: u32,
    steps: Vec<[u64; Flow::ALL.len()]>,
}

impl Rates {
    pub fn step_ms(&self) -> u64 {
        FIRST_STEP_MS << self.doublings
    }

    /// The bytes of each step.
    pub fn of(&self, flow: Flow) -> impl Iterator<Item = u64> {
        self.steps.iter().map(move |step| step[flow as usize])
    }

    /// Spreads the bytes evenly over the time in which they moved.
    pub(super) fn add(&mut self, flow: Flow, during_ms: Range<u64>, bytes: u64) {
        if bytes == 0 {
            return;
        }
        let (start, end) = (during_ms.start, during_ms.end.max(during_ms.start + 1));
        while end.div_ceil(self.step_ms()) > MAX_STEPS {
            self.double();
        }
        let step_ms = self.step_ms();
        let steps = (start / step_ms) as usize..end.div_ceil(step_ms) as usize;
        self.steps.resize(self.steps.len().max(steps.end), Default::default());
        let moved_by = |step: usize| {
            let elapsed = (step as u64 * step_ms).clamp(start, end) - start;
            (u128::from(bytes) * u128::from(elapsed) / u128::from(end - start)) as u64
        };
        for step in steps {
            let total = &mut self.steps[step][flow as usize];
            *total = total.saturating_add(moved_by(step + 1) - moved_by(step));
        }
    }

    fn double(&mut self) {
        let sum = |pair: &[[u64; 3]], flow: usize| pair.iter().map(|step| step[flow]).fold(0, u64::saturating_add);
        self.steps = self.steps.chunks(2).map(|pair| std::array::from_fn(|flow| sum(pair, flow))).collect();
        self.doublings += 1;
    }
}
