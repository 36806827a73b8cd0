//! What the tasks that write a table have inferred from their rows. Tasks with rows of one shape report the same, so
//! each distinct report is stored once.

use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_state::{Digest, DigestHasher, DigestedMap};
use serde::{Deserialize, Serialize};

use crate::ids::TaskId;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ColumnReports {
    /// The distinct reports, numbered as they came.
    numbers: DigestedMap<String, u32>,
    tasks: DigestedMap<TaskId, TaskReport>,
    bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TaskReport {
    /// Which of the distinct reports is the task's.
    pub number: u32,
    pub written_with: PartSchema,
}

/// The schema that a task's part files have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartSchema {
    /// That of its own report.
    Own,
    /// That of the earlier run from which they were taken.
    Earlier,
    /// The one in the job's spec. The report is that of an earlier attempt.
    United,
}

impl ColumnReports {
    pub(crate) fn add(&mut self, task: TaskId, report: String, written_with: PartSchema) {
        let number = self.numbers.get(&report).copied().unwrap_or_else(|| {
            let number = self.numbers.len() as u32;
            self.bytes += report.len() as u64;
            self.numbers.insert(report, number);
            number
        });
        self.tasks.insert(task, TaskReport { number, written_with });
    }

    /// Notes a committed attempt. One that reports nothing was given its schema.
    pub(crate) fn commit(&mut self, task: TaskId, report: Option<String>) {
        match report {
            Some(report) => self.add(task, report, PartSchema::Own),
            None => _ = self.tasks.edit(&task, |earlier| earlier.written_with = PartSchema::United),
        }
    }

    /// The distinct reports, in the order of their numbers.
    pub fn distinct(&self) -> Vec<&str> {
        let mut reports = alloc::vec![""; self.numbers.len()];
        self.numbers.iter().for_each(|(report, number)| reports[*number as usize] = report);
        reports
    }

    pub fn of_task(&self, task: TaskId) -> Option<TaskReport> {
        self.tasks.get(&task).copied()
    }

    /// In the order of the tasks.
    pub fn tasks(&self) -> impl Iterator<Item = (TaskId, TaskReport)> {
        self.tasks.iter().map(|(task, report)| (*task, *report))
    }

    /// The length of the distinct reports together.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl core::fmt::Debug for ColumnReports {
    fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
        f.debug_map().entries(self.tasks()).finish()
    }
}

impl Digest for TaskReport {}

impl Digest for ColumnReports {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.numbers.feed(hasher);
        self.tasks.feed(hasher);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_reports_are_stored_once_and_outlast_a_rerun() {
        let mut reports = ColumnReports::default();
        (0..1000).for_each(|map| reports.commit(TaskId::map(map), Some(["wide", "a"][map as usize % 2].into())));
        assert_eq!((reports.distinct(), reports.bytes()), (vec!["wide", "a"], 5));
        reports.commit(TaskId::map(7), None);
        let TaskReport { number, written_with } = reports.of_task(TaskId::map(7)).unwrap();
        assert_eq!((number, written_with), (1, PartSchema::United));
    }
}
