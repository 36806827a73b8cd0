//! Decides, with no I/O, which attempts are paused and which fail when a disk nears its reserve.
//!
//! Those that keep writing are paused, and fail one by one, largest first, until there is space again. The wait before
//! each failure is longer the less the attempt holds, so that workers which share a disk also begin with the largest.
//! Attempts that write little go on into the first half of the reserve, since replicas may have taken all the rest.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use chunkmill_dfs_protocol::disk_space::reserve_bytes;

/// Faster than one machine's tasks write.
const FILL_BYTES_PER_SECOND: f64 = 8e9;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A paused attempt waits this long for each factor of two by which the disk is larger than what it holds.
const WAIT_PER_HALVING: Duration = Duration::from_millis(250);
/// The time for a failed attempt's files to be removed, before another attempt fails.
const REMOVAL_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// The disk's size divided by its inodes. Each file counts for at least this much.
    pub inode_bytes: u64,
}

impl DiskSpace {
    pub fn reserve_bytes(self) -> u64 {
        reserve_bytes(self.total_bytes)
    }

    /// The free space at which tasks that write much are stopped. It is above the reserve, at which replicas stop, so
    /// that other jobs can store their output meanwhile.
    fn floor_bytes(self) -> u64 {
        self.reserve_bytes() * 3 / 2
    }

    /// A writer of up to this much counts as writing little.
    fn step_bytes(self) -> u64 {
        self.reserve_bytes() / 64
    }

    pub fn admits(self, written_bytes: u64, more_bytes: u64) -> bool {
        let is_little = written_bytes.saturating_add(more_bytes) <= self.step_bytes();
        self.free_bytes.saturating_sub(more_bytes)
            >= if is_little { self.reserve_bytes() / 2 } else { self.floor_bytes() }
    }
}

pub struct ShortagePolicy<Id> {
    /// The free space when usage was last measured, or the most that there has been since, if above the floor.
    mark_bytes: u64,
    /// What each attempt held shortly before the floor was reached.
    held_before: HashMap<Id, u64>,
    /// The paused attempts, each with the time at which it fails.
    paused: HashMap<Id, Instant>,
}

impl<Id: Copy + Eq + Hash> ShortagePolicy<Id> {
    pub fn new() -> Self {
        Self { mark_bytes: u64::MAX, held_before: HashMap::new(), paused: HashMap::new() }
    }

    /// Takes a reading of the free space. Returns whether the attempts must be measured, for [`Self::record_usage`].
    pub fn observe(&mut self, space: DiskSpace) -> bool {
        if space.free_bytes >= space.floor_bytes() {
            self.mark_bytes = self.mark_bytes.max(space.free_bytes);
            self.paused.clear();
        }
        space.free_bytes < self.next_measurement_bytes(space)
    }

    /// The free space below which the next measurement is due.
    fn next_measurement_bytes(&self, space: DiskSpace) -> u64 {
        let floor = space.floor_bytes();
        match self.mark_bytes {
            mark if mark >= floor => (mark - floor / 4).clamp(floor, 2 * floor),
            mark => mark.saturating_sub(space.step_bytes()),
        }
    }

    /// How soon to read the free space again.
    pub fn poll_interval(&self, space: DiskSpace) -> Duration {
        let headroom = space.free_bytes.saturating_sub(self.next_measurement_bytes(space));
        Duration::from_secs_f64(headroom as f64 / FILL_BYTES_PER_SECOND).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)
    }

    /// Takes the bytes that each attempt holds, and pauses those that have grown by more than the disk admits.
    pub fn record_usage(&mut self, now: Instant, space: DiskSpace, held: HashMap<Id, u64>) {
        self.mark_bytes = space.free_bytes;
        if space.free_bytes >= space.floor_bytes() {
            self.held_before = held;
            return;
        }
        for (id, bytes) in held {
            let growth = bytes.saturating_sub(self.held_before.get(&id).copied().unwrap_or(0));
            if growth > 0 && !space.admits(growth, 0) {
                let halvings = (space.total_bytes as f64 / bytes as f64).log2().max(0.0);
                self.paused.entry(id).or_insert(now + WAIT_PER_HALVING.mul_f64(halvings));
            }
        }
    }

    pub fn is_paused(&self, id: Id) -> bool {
        self.paused.contains_key(&id)
    }

    /// An attempt that must fail now, of those that still run.
    pub fn victim(&mut self, now: Instant, still_runs: impl Fn(Id) -> bool) -> Option<Id> {
        self.paused.retain(|id, _| still_runs(*id));
        let (&id, _) = self.paused.iter().filter(|(_, due)| **due <= now).min_by_key(|(_, due)| **due)?;
        self.paused.remove(&id);
        let next = self.paused.values().min().map_or(now, |due| *due);
        self.paused.values_mut().for_each(|due| *due += (now + REMOVAL_WAIT).saturating_duration_since(next));
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const TICK: Duration = Duration::from_millis(10);

    /// A disk of 100 GiB, with a reserve of 1,024 MiB.
    struct Disk {
        other_bytes: u64,
        tasks: Vec<Task>,
        workers: [ShortagePolicy<usize>; 2],
        failed: Vec<usize>,
        least_free_bytes: u64,
    }

    struct Task {
        worker: usize,
        held: u64,
        per_tick: u64,
        wanted: u64,
    }

    fn task(worker: usize, held_mib: u64, mib_per_tick: u64, wanted_mib: u64) -> Task {
        Task { worker, held: held_mib * MIB, per_tick: mib_per_tick * MIB, wanted: wanted_mib.saturating_mul(MIB) }
    }

    impl Disk {
        fn run(free_mib: u64, tasks: Vec<Task>) -> Self {
            let other_bytes = (100 << 30) - free_mib * MIB - tasks.iter().map(|task| task.held).sum::<u64>();
            let workers = [ShortagePolicy::new(), ShortagePolicy::new()];
            let mut disk = Self { other_bytes, tasks, workers, failed: Vec::new(), least_free_bytes: u64::MAX };
            let start = Instant::now();
            (0..6000).for_each(|tick| disk.step(start + tick * TICK));
            disk
        }

        fn step(&mut self, now: Instant) {
            let free_bytes = (100 << 30) - self.other_bytes - self.tasks.iter().map(|task| task.held).sum::<u64>();
            let space = DiskSpace { total_bytes: 100 << 30, free_bytes, inode_bytes: 0 };
            self.least_free_bytes = self.least_free_bytes.min(free_bytes);
            for (worker, shortage) in self.workers.iter_mut().enumerate() {
                if shortage.observe(space) {
                    let own = self.tasks.iter().enumerate().filter(|(_, task)| task.worker == worker);
                    shortage.record_usage(now, space, own.map(|(id, task)| (id, task.held)).collect());
                }
                if let Some(id) = shortage.victim(now, |_| true) {
                    self.failed.push(id);
                    (self.tasks[id].held, self.tasks[id].wanted) = (0, 0);
                }
            }
            for (id, task) in self.tasks.iter_mut().enumerate() {
                if !self.workers[task.worker].is_paused(id) {
                    task.held = task.wanted.min(task.held + task.per_tick);
                }
            }
        }

        fn has_finished(&self) -> bool {
            self.tasks.iter().all(|task| task.held == task.wanted)
        }
    }

    #[test]
    fn only_the_task_that_writes_without_end_fails_even_beside_a_larger_one_or_on_a_shared_disk() {
        let (runaway, idle) = (task(0, 0, 20, u64::MAX), task(0, 50_000, 0, 50_000));
        let disk = Disk::run(20_000, vec![runaway, idle, task(0, 0, 2, 3000), task(1, 0, 2, 3000)]);
        assert!(disk.failed == [0] && disk.has_finished(), "{:?}", disk.failed);
        assert!(disk.least_free_bytes > 1450 * MIB);
    }

    #[test]
    fn of_tasks_that_do_not_all_fit_no_more_fail_than_must() {
        let disk = Disk::run(10_000, (0..4).map(|_| task(0, 0, 10, 2700)).collect());
        assert!(disk.failed.len() == 1 && disk.has_finished(), "{:?}", disk.failed);
    }

    #[test]
    fn on_a_disk_that_replicas_have_filled_small_tasks_run_down_to_half_the_reserve() {
        let disk = Disk::run(1024, vec![task(0, 0, 1, 10), task(0, 0, 1, 100)]);
        assert!(disk.failed == [1] && disk.has_finished(), "{:?}", disk.failed);

        let disk = Disk::run(560, (0..10).map(|_| task(0, 0, 1, 15)).collect());
        assert!(!disk.failed.is_empty() && disk.least_free_bytes > 480 * MIB);
    }
}
