//! Seeded simulations that drive the real decision-making code through faults.

mod event_queue;
pub mod jobs;
#[cfg(test)]
mod seeds;
pub mod sharing;
pub mod storage;

use std::collections::BTreeMap;

/// What happened in one run. Equal seeds give equal summaries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub events: u64,
    /// How often each notable thing happened, to show that a range of seeds reaches it.
    pub counts: BTreeMap<&'static str, u64>,
    /// The generator's last state, which any difference between two runs would disturb.
    pub fingerprint: u64,
}

impl Summary {
    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }
}

/// The result of a check. The error describes the broken invariant.
type Checked = Result<(), String>;
