//! Works out, with no I/O, what tasks have put on the disk outside their own folders.
//!
//! Such files cannot be found, but the kernel counts what each process has written to any disk. A task is charged for
//! the writes that its folder does not show, as far as the free space has fallen by more than all the folders grew.

use std::collections::HashMap;
use std::hash::Hash;

/// What is measured of one task.
#[derive(Clone, Copy, Default)]
pub struct WriteMeasurement {
    /// In its folder and its open files.
    pub held_bytes: u64,
    /// To any disk, since it started.
    pub written_bytes: u64,
}

pub struct OutsideWrites<Id> {
    /// The free space at the last measurement, or the most that has been seen since.
    free_bytes: u64,
    /// Each task's last measurement, and its charge so far.
    tasks: HashMap<Id, (WriteMeasurement, u64)>,
}

impl<Id: Copy + Eq + Hash> OutsideWrites<Id> {
    pub fn new() -> Self {
        Self { free_bytes: 0, tasks: HashMap::new() }
    }

    pub fn observe(&mut self, free_bytes: u64) {
        self.free_bytes = self.free_bytes.max(free_bytes);
    }

    /// Updates the charges from a measurement of all tasks.
    pub fn record_usage(&mut self, free_bytes: u64, measurements: &HashMap<Id, WriteMeasurement>) {
        let before = |id: &Id| self.tasks.get(id).copied().unwrap_or_default();
        let growth = |id: &Id, now: &WriteMeasurement| now.held_bytes.saturating_sub(before(id).0.held_bytes);
        let explained_bytes: u64 = measurements.iter().map(|(id, now)| growth(id, now)).sum();
        let unexplained_bytes = self.free_bytes.saturating_sub(free_bytes).saturating_sub(explained_bytes);
        let charge = |(id, now): (&Id, &WriteMeasurement)| {
            let (earlier, charged_bytes) = before(id);
            let unseen_bytes = now.written_bytes.saturating_sub(earlier.written_bytes).saturating_sub(growth(id, now));
            (*id, (*now, charged_bytes + unseen_bytes.min(unexplained_bytes)))
        };
        (self.tasks, self.free_bytes) = (measurements.iter().map(charge).collect(), free_bytes);
    }

    pub fn charge_bytes(&self, id: Id) -> u64 {
        self.tasks.get(&id).map_or(0, |(_, charged_bytes)| *charged_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each round has the free space, and what each task holds and has written.
    fn charges<const TASKS: usize>(rounds: &[(u64, [(u64, u64); TASKS])]) -> [u64; TASKS] {
        let mut outside = OutsideWrites::new();
        outside.observe(1000);
        for (free_bytes, tasks) in rounds {
            let measurements = tasks.map(|(held_bytes, written_bytes)| WriteMeasurement { held_bytes, written_bytes });
            outside.record_usage(*free_bytes, &measurements.into_iter().enumerate().collect());
        }
        std::array::from_fn(|id| outside.charge_bytes(id))
    }

    #[test]
    fn a_task_is_charged_for_what_it_has_closed_elsewhere_and_its_neighbours_are_not() {
        assert_eq!(
            charges(&[(700, [(0, 100), (200, 200), (0, 0)]), (500, [(0, 250), (250, 250), (0, 0)])]),
            [250, 0, 0]
        );
    }

    #[test]
    fn writes_to_another_disk_and_other_programs_files_are_charged_to_nobody() {
        assert_eq!(charges(&[(900, [(0, 5000), (100, 100)])]), [0, 0]);
        assert_eq!(charges(&[(100, [(50, 50), (0, 0)])]), [0, 0]);
    }
}
