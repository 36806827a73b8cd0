//! Which ids this log has issued, and the safe mode that begins when the log turns out to be stale.
//!
//! A master that starts from a backup or an old disk lacks the entries that were logged later. Those form another
//! *history*, and their chunks must not be deleted as garbage until an administrator runs `chunkmill release`.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use chunkmill_state::{Digest, DigestHasher};
use serde::{Deserialize, Serialize};

use super::Namespace;
use crate::LogPosition;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LogHistory {
    latest: LogPosition,
    /// The first mark of each era, in order.
    eras: Vec<LogPosition>,
    /// The log's own count of restores, as last seen.
    restores: u64,
    generation: u64,
    safe_mode: bool,
    /// Eras in which nodes have seen ids that this log never issued.
    foreign: BTreeSet<u64>,
    /// Foreign eras whose chunks an administrator has given up with `chunkmill release`.
    released: BTreeSet<u64>,
}

impl Digest for LogHistory {
    fn feed(&self, hasher: &mut DigestHasher) {
        let Self { latest, eras, restores, generation, safe_mode, foreign, released } = self;
        hasher.add(&(latest, eras.len(), restores, generation, safe_mode, foreign, released));
    }
}

impl LogHistory {
    pub fn advance(&mut self, era: u64, restores: u64) {
        let new_era = self.eras.is_empty() || era != self.latest.era;
        // A log that has issued nothing has not been restored, whatever number its generations start from.
        if restores > self.restores && !self.eras.is_empty() {
            self.safe_mode = true;
            self.generation += 1;
        }
        self.restores = restores;
        self.latest = LogPosition { serial: self.latest.serial + 1, era };
        if new_era {
            self.eras.push(self.latest);
        }
    }

    pub fn issue(&mut self) -> LogPosition {
        self.latest.serial += 1;
        self.latest
    }

    pub fn issued(&self, mark: LogPosition) -> bool {
        let started = self.eras.partition_point(|first| first.serial <= mark.serial);
        mark.serial <= self.latest.serial && self.eras[..started].last().is_some_and(|first| first.era == mark.era)
    }

    /// Whether this log decides the fate of ids made at `mark`: it issued them, or their era has been given up.
    pub fn issued_or_abandoned(&self, mark: LogPosition) -> bool {
        self.issued(mark) || self.released.contains(&mark.era)
    }

    pub fn note_foreign_mark(&mut self, mark: LogPosition) {
        if !self.issued_or_abandoned(mark) {
            self.foreign.insert(mark.era);
            self.safe_mode = true;
        }
    }

    pub fn raise_generation(&mut self, generation: u64) {
        self.generation = self.generation.max(generation.saturating_add(1));
    }

    pub fn release(&mut self) {
        self.released.append(&mut self.foreign);
        self.safe_mode = false;
    }
}

impl Namespace {
    /// Enters safe mode if a node has seen a mark that this log never issued.
    pub(crate) fn note_foreign_mark(&mut self, mark: LogPosition) {
        self.history.note_foreign_mark(mark);
    }

    /// Raises the generation above one that a node has seen.
    pub(crate) fn raise_generation(&mut self, above: u64) {
        self.history.raise_generation(above);
    }

    /// Whether the master must delete and expire nothing.
    pub fn in_safe_mode(&self) -> bool {
        self.history.safe_mode
    }

    pub fn mark(&self) -> LogPosition {
        self.history.latest
    }

    pub fn generation(&self) -> u64 {
        self.history.generation
    }

    /// Whether this log issued `mark`, or an administrator has given up the history that did.
    pub fn issued_or_abandoned(&self, mark: LogPosition) -> bool {
        self.history.issued_or_abandoned(mark)
    }

    /// Whether `mark` is from another history that this log has not recorded yet.
    pub fn is_unknown_mark(&self, mark: LogPosition) -> bool {
        !self.history.issued_or_abandoned(mark) && !self.history.foreign.contains(&mark.era)
    }
}
