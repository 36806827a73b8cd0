//! How busy a worker is and has been, for its metrics.

use chunkmill_mapreduce_protocol::link::AttemptOutcome;

pub struct WorkerLoad {
    pub slots: u32,
    pub running: usize,
    /// Reducers that fetch, or wait for a slot.
    pub waiting: usize,
    pub ended: EndedAttempts,
}

/// How many attempts have ended in each way since the process started.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct EndedAttempts {
    pub succeeded: u64,
    pub failed: u64,
    pub killed: u64,
}

impl EndedAttempts {
    pub(crate) fn count(&mut self, outcome: &AttemptOutcome) {
        match outcome {
            AttemptOutcome::Succeeded(_) => self.succeeded += 1,
            AttemptOutcome::Failed(_) => self.failed += 1,
            AttemptOutcome::Killed => self.killed += 1,
        }
    }
}
