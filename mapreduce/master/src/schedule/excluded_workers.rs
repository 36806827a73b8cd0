//! Excludes a worker from a job for a while after it has failed tasks, lost map outputs or been unreachable.

use std::time::Duration;

use chunkmill_mapreduce_state::ids::TaskId;

use super::job::ScheduledJob;
use super::records::{AttemptRecord, ReducerMove, WorkerUse};
use super::{SchedulerContext, WorkerId};

/// A worker is excluded after this many failures in a row. The job does not wait to see whether others do better, since
/// a broken worker fails far faster than a healthy one works.
const FAILURES_TO_EXCLUDE: u32 = 3;
const LOST_OUTPUTS_TO_EXCLUDE: u32 = 2;
/// An exclusion ends after this, so that a passing fault does not shrink the cluster for a long job.
const EXCLUDE_FOR: Duration = Duration::from_secs(60);

impl ScheduledJob {
    /// Whether the task may go to this worker. An excluded worker, or one where the task has failed, gets it only if no
    /// better one is left.
    pub(super) fn is_suitable(&self, context: &SchedulerContext, task: Option<TaskId>, worker: WorkerId) -> bool {
        let (failures, moved) =
            task.map(|id| self.task(id)).map_or((&[][..], None), |task| (&task.failures, task.moved));
        let penalty = |worker| {
            let is_party = moved.is_some_and(|ReducerMove { from, holder }| worker == from || worker == holder);
            let failures_here = failures.iter().filter(|(at, _)| *at == worker).count() + usize::from(is_party);
            (self.is_unreachable(context, worker), failures_here, self.is_excluded(context, worker))
        };
        let own = penalty(worker);
        let is_better = |other| penalty(other) < own && self.can_use(context, other);
        self.can_use(context, worker) && (own == (false, 0, false) || !context.registry.attached().any(is_better))
    }

    /// A worker that a backup task has just overtaken would delay the job again with its next map. It still gets
    /// retries and backup tasks, which have fewer places to go.
    pub(super) fn leaves_maps_to_others(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        let was_overtaken = |worker| {
            self.worker_uses
                .get(&worker)
                .and_then(|worker_use: &WorkerUse| worker_use.overtaken_until)
                .is_some_and(|until| context.now < until)
        };
        was_overtaken(worker)
            && context.registry.attached().any(|other| !was_overtaken(other) && self.is_suitable(context, None, other))
    }

    pub(super) fn note_overtaken(&mut self, context: &SchedulerContext, task: TaskId, committed: &AttemptRecord) {
        let earlier = self.attempts_of(task).filter(|(_, other)| other.since < committed.since);
        for worker in Vec::from_iter(earlier.map(|(_, other)| other.worker)) {
            self.worker_use(worker).overtaken_until = Some(context.now + EXCLUDE_FOR);
        }
    }

    fn is_excluded(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        self.worker_uses
            .get(&worker)
            .and_then(|worker_use| worker_use.excluded_until)
            .is_some_and(|until| context.now < until)
    }

    pub(super) fn is_unreachable(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        self.worker_uses
            .get(&worker)
            .and_then(|worker_use| worker_use.unreachable_until)
            .is_some_and(|until| context.now < until)
    }

    pub(super) fn mark_unreachable(&mut self, context: &SchedulerContext, worker: WorkerId) {
        self.worker_use(worker).unreachable_until = Some(context.now + EXCLUDE_FOR);
    }

    fn exclude(&mut self, context: &SchedulerContext, worker: WorkerId) {
        self.worker_use(worker).excluded_until = Some(context.now + EXCLUDE_FOR);
    }

    pub(super) fn note_failure(&mut self, context: &SchedulerContext, worker: WorkerId) {
        self.worker_use(worker).failures_in_a_row += 1;
        if self.worker_use(worker).failures_in_a_row >= FAILURES_TO_EXCLUDE {
            self.exclude(context, worker);
        }
    }

    pub(super) fn note_commit(&mut self, id: TaskId, committed: WorkerId) {
        self.worker_use(committed).failures_in_a_row = 0;
        self.task_mut(id).failures.clear();
        self.task_mut(id).moved = None;
    }

    pub(super) fn note_lost_output(&mut self, context: &SchedulerContext, worker: WorkerId) {
        self.worker_use(worker).outputs_lost += 1;
        if self.worker_use(worker).outputs_lost >= LOST_OUTPUTS_TO_EXCLUDE {
            self.exclude(context, worker);
        }
    }
}
