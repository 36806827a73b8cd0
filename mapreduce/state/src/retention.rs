//! Which finished jobs the table keeps, and which of those can be replayed. Each owner's latest jobs go first, so one
//! member's flood pushes out only their own.

use alloc::vec::Vec;

use chunkmill_dfs_state::HoldId;

use crate::ids::JobId;
use crate::round_robin::after_turns;
use crate::table::forget_inputs;
use crate::{JobOutcome, JobRecord, JobTable, OutputCommitter, round_robin};

const MAX_FINISHED_JOBS: usize = 1000;
/// The latest successful job can always be replayed. Earlier ones can while those together stay within these limits.
const MAX_KEPT_SUCCESSES: usize = 100;
const MAX_KEPT_FILES_AND_MAPS: usize = 100_000;
const MAX_KEPT_SHIPPED_BYTES: u64 = 1 << 30;

/// What the earlier successes that are kept take together.
#[derive(Default)]
struct ReplayBudget {
    jobs: usize,
    items: usize,
    bytes: u64,
}

impl ReplayBudget {
    /// Adds a job if it fits.
    fn take(&mut self, items: usize, bytes: u64) -> bool {
        let with = Self { jobs: self.jobs + 1, items: self.items + items, bytes: self.bytes.saturating_add(bytes) };
        let fits = with.jobs < MAX_KEPT_SUCCESSES
            && with.items <= MAX_KEPT_FILES_AND_MAPS
            && with.bytes <= MAX_KEPT_SHIPPED_BYTES;
        if fits {
            *self = with;
        }
        fits
    }
}

impl JobTable {
    /// `latest` stays, however long ago it began, so that its client can learn how it has ended.
    pub(crate) fn forget_excess_jobs(&mut self, tree: &mut impl OutputCommitter, latest: Option<JobId>) {
        if self.jobs.len() <= self.running.len() + self.unclean.len() + MAX_FINISHED_JOBS {
            return;
        }
        let is_over = |job: &JobId| !self.running.contains(job) && !self.unclean.contains(job);
        let others = self.jobs.iter().filter(|(job, _)| is_over(job) && Some(*job) != latest);
        let mut finished = Vec::from_iter(others.map(|(_, record)| &**record));
        finished.extend(latest.filter(is_over).and_then(|job| self.get(job)));
        let excess = after_turns(MAX_FINISHED_JOBS, finished.into_iter().rev(), |record| &record.plan.owner);
        for (job, hold) in Vec::from_iter(excess.iter().map(|record| (record.id, record.hold))) {
            if self.replayable.remove(&job) {
                tree.close(hold, None);
            }
            self.jobs.remove(&job);
        }
    }

    pub(crate) fn forget_earlier_successes(&mut self, tree: &mut impl OutputCommitter, latest: JobId) {
        let has_succeeded =
            |job: &JobId| matches!(self.get(*job).and_then(JobRecord::outcome), Some(JobOutcome::Succeeded));
        let successes = self.most_wanted_first(latest, self.replayable.iter().copied().filter(has_succeeded));
        let mut budget = ReplayBudget::default();
        let is_excess = |record: &&JobRecord| {
            let items = record.inputs.files.len() + record.run.map_tasks.splits.len();
            let bytes = record.inputs.shipped.iter().fold(0, |sum: u64, file| sum.saturating_add(file.bytes));
            record.id != latest && !budget.take(items, bytes)
        };
        let excess = Vec::from_iter(successes.filter(is_excess).map(|record| (record.id, record.hold)));
        for (job, hold) in excess {
            tree.close(hold, None);
            self.replayable.remove(&job);
            self.edit(job, forget_inputs);
        }
    }

    /// Forgets the inputs of the ended jobs whose holds no longer exist.
    pub(crate) fn forget_unheld(&mut self, is_held: impl Fn(HoldId) -> bool) {
        let is_held = |job: &JobId| self.jobs.get(job).and_then(|record| record.hold).is_some_and(&is_held);
        for job in Vec::from_iter(self.replayable.extract_if(.., |job| !is_held(job))) {
            self.edit(job, forget_inputs);
        }
    }

    /// These jobs, which are given oldest first: `latest` if it is one of them, and then each owner's newest in turn.
    fn most_wanted_first(&self, latest: JobId, jobs: impl Iterator<Item = JobId>) -> impl Iterator<Item = &JobRecord> {
        let mut records = Vec::from_iter(jobs.filter_map(|job| self.get(job)));
        records.sort_by_key(|record| record.id == latest);
        round_robin(records.into_iter().rev(), |record| &record.plan.owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_is_too_large_to_keep_takes_no_room_from_the_others() {
        let mut budget = ReplayBudget::default();
        let jobs = [(MAX_KEPT_FILES_AND_MAPS + 1, 0), (1, u64::MAX), (MAX_KEPT_FILES_AND_MAPS, 1), (1, 0)];
        assert_eq!(jobs.map(|(items, bytes)| budget.take(items, bytes)), [false, false, true, false]);
    }
}
