//! Which finished jobs the table keeps, and which of those can be replayed. Each owner's latest jobs go first, so one
//! member's flood pushes out only their own.

use alloc::vec::Vec;

use chunkmill_dfs_state::HoldId;

use crate::ids::JobId;
use crate::table::forget_inputs;
use crate::{JobOutcome, JobRecord, JobTable, OutputCommitter, round_robin};

const MAX_FINISHED_JOBS: usize = 1000;
/// The latest successful job can always be replayed. Earlier ones can while all together stay within these limits.
const MAX_KEPT_SUCCESSES: usize = 100;
const MAX_KEPT_FILES_AND_MAPS: usize = 100_000;
const MAX_KEPT_SHIPPED_BYTES: u64 = 1 << 30;

impl JobTable {
    /// `latest` stays, however long ago it began, so that its client can learn how it has ended.
    pub(crate) fn forget_excess_jobs(&mut self, tree: &mut impl OutputCommitter, latest: Option<JobId>) {
        if self.jobs.len() <= self.running.len() + self.unclean.len() + MAX_FINISHED_JOBS {
            return;
        }
        let is_over = |job: &JobId| !self.running.contains(job) && !self.unclean.contains(job);
        let finished = Vec::from_iter(self.all().map(|record| record.id).filter(is_over));
        let excess = self.most_wanted_first(latest, finished.into_iter()).skip(MAX_FINISHED_JOBS);
        for (job, hold) in Vec::from_iter(excess.map(|record| (record.id, record.hold))) {
            if self.replayable.remove(&job) {
                tree.close(hold, None);
            }
            self.jobs.remove(&job);
        }
    }

    pub(crate) fn forget_earlier_successes(&mut self, tree: &mut impl OutputCommitter, latest: JobId) {
        let has_succeeded =
            |job: &JobId| matches!(self.get(*job).and_then(JobRecord::outcome), Some(JobOutcome::Succeeded));
        let successes = self.most_wanted_first(Some(latest), self.replayable.iter().copied().filter(has_succeeded));
        let (mut items, mut bytes, mut excess) = (0, 0_u64, Vec::new());
        for (count, record) in successes.enumerate() {
            items += record.inputs.files.len() + record.run.map_tasks.splits.len();
            bytes = record.inputs.shipped.iter().fold(bytes, |sum, file| sum.saturating_add(file.bytes));
            let fits =
                count < MAX_KEPT_SUCCESSES && items <= MAX_KEPT_FILES_AND_MAPS && bytes <= MAX_KEPT_SHIPPED_BYTES;
            excess.extend((count > 0 && !fits).then_some((record.id, record.hold)));
        }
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
    fn most_wanted_first(
        &self,
        latest: Option<JobId>,
        jobs: impl Iterator<Item = JobId>,
    ) -> impl Iterator<Item = &JobRecord> {
        let mut records = Vec::from_iter(jobs.filter_map(|job| self.get(job)));
        records.sort_by_key(|record| Some(record.id) == latest);
        round_robin(records.into_iter().rev(), |record| &record.plan.owner)
    }
}
