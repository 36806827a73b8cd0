//! Tells a disk that hangs from one that works, by the age of the oldest operation that is under way on it.
//!
//! The watchdog counts its own ticks as time, so a process that was paused does not take its disks for hung when it
//! resumes.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use chunkmill_common::task::lock;
use chunkmill_dfs_state::Settings;
use tokio::sync::watch;

pub(crate) const TICK: Duration = Duration::from_secs(1);
/// A disk with an operation this old is avoided where there is a choice.
const STALL_TICKS: u64 = 4;
/// A stalled disk is given no more than this many operations, since each takes up a thread until it ends.
const STALLED_OPERATIONS: usize = 64;
const SHORTEST_LIMIT: Duration = Duration::from_secs(10);

/// How long one operation may take before its disk counts as hung. A busy disk can be slower than a busy node.
pub(crate) fn hang_limit(settings: &Settings) -> Duration {
    settings.dead_after.saturating_mul(3).max(SHORTEST_LIMIT)
}

#[derive(Default)]
pub(crate) struct Watchdog {
    operations: Mutex<Operations>,
    is_hung: watch::Sender<bool>,
}

#[derive(Default)]
struct Operations {
    now: u64,
    /// How many of the running operations began at each tick.
    begun: BTreeMap<u64, usize>,
}

impl Operations {
    fn oldest_age(&self) -> u64 {
        self.begun.first_key_value().map_or(0, |(begun, _)| self.now - begun)
    }
}

/// An operation that is under way until this is dropped.
pub(crate) struct DiskOperation<'a> {
    watchdog: &'a Watchdog,
    begun: u64,
}

impl Watchdog {
    /// Begins an operation, unless the disk is hung or has too many stalled operations.
    pub fn begin(&self) -> io::Result<DiskOperation<'_>> {
        let is_crowded = self.is_stalled() && self.under_way() >= STALLED_OPERATIONS;
        if is_crowded || self.is_hung() { Err(hanging()) } else { Ok(self.begin_anyway()) }
    }

    pub fn begin_anyway(&self) -> DiskOperation<'_> {
        let mut operations = lock(&self.operations);
        let begun = operations.now;
        *operations.begun.entry(begun).or_default() += 1;
        DiskOperation { watchdog: self, begun }
    }

    /// Lets a [`TICK`] pass. Returns true if the disk has now come to count as hung.
    pub fn tick(&self, limit: Duration) -> bool {
        let mut operations = lock(&self.operations);
        operations.now += 1;
        let is_overdue = operations.oldest_age() > limit.as_secs() / TICK.as_secs();
        is_overdue && !self.is_hung.send_replace(true)
    }

    pub fn under_way(&self) -> usize {
        lock(&self.operations).begun.values().sum()
    }

    pub fn is_stalled(&self) -> bool {
        lock(&self.operations).oldest_age() >= STALL_TICKS
    }

    pub fn is_hung(&self) -> bool {
        *self.is_hung.borrow()
    }

    /// Clears the disk's hung state, unless an operation is still stalled. Returns whether the disk works.
    pub fn recover(&self) -> bool {
        let operations = lock(&self.operations);
        self.is_hung.send_if_modified(|is_hung| operations.oldest_age() < STALL_TICKS && std::mem::take(is_hung));
        !self.is_hung()
    }

    pub async fn hung(&self) {
        self.wait_for(true).await;
    }

    pub async fn working(&self) {
        self.wait_for(false).await;
    }

    async fn wait_for(&self, wanted: bool) {
        self.is_hung.subscribe().wait_for(|is_hung| *is_hung == wanted).await.expect("this holds the sender");
    }
}

impl DiskOperation<'_> {
    /// Restarts the operation's timer, for long work that has made progress.
    pub fn advance(&mut self) {
        *self = self.watchdog.begin_anyway();
    }
}

impl Drop for DiskOperation<'_> {
    fn drop(&mut self) {
        let mut operations = lock(&self.watchdog.operations);
        if let Some(others) = operations.begun.remove(&self.begun).map(|count| count - 1).filter(|count| *count > 0) {
            operations.begun.insert(self.begun, others);
        }
    }
}

pub(crate) fn hanging() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "its disk hangs")
}

pub(crate) fn hung(limit: Duration) -> io::Error {
    io::Error::other(format!("it hangs: a read or a write has not ended in {} s", limit.as_secs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(10);

    #[test]
    fn one_stuck_operation_among_quick_ones_is_a_hang_and_long_work_that_advances_is_none() {
        let watchdog = Watchdog::default();
        let mut long = watchdog.begin().unwrap();
        for _ in 0..100 {
            long.advance();
            assert!(!watchdog.tick(LIMIT));
        }
        long.advance();
        let found = (1..20).filter(|_| {
            drop(watchdog.begin());
            watchdog.tick(LIMIT)
        });
        assert_eq!(Vec::from_iter(found), [11]);
        assert!(watchdog.begin().is_err() && !watchdog.recover());
        drop(long);
        assert!(watchdog.recover() && watchdog.begin().is_ok());
    }

    #[test]
    fn only_a_stalled_disk_limits_its_operations() {
        let watchdog = Watchdog::default();
        let operations = Vec::from_iter((0..200).map(|_| watchdog.begin().unwrap()));
        (0..STALL_TICKS).for_each(|_| assert!(!watchdog.tick(LIMIT)));
        assert!(watchdog.begin().is_err());
        drop(operations);
        assert!(watchdog.begin().is_ok());
    }
}
