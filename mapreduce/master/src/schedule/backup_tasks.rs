//! Starts backup tasks: near the end of a phase, each straggler gets a second attempt on another worker.

use std::time::Duration;

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::LocalityLevel;
use chunkmill_mapreduce_state::ids::{AttemptId, TaskId, TaskKind};

use super::job::ScheduledJob;
use super::records::{AttemptRecord, TaskDurations};
use super::{SchedulerContext, WorkerId};

/// An attempt is slow once it has taken this many times what is expected of it, and the margin besides.
const SLOW_FACTOR: f64 = 2.0;
const SLOW_MARGIN: Duration = Duration::from_secs(1);
/// How long a ready reducer waits for a slot before it moves to a worker that has one.
const SLOT_WAIT: Duration = Duration::from_secs(2);
/// Added to sizes before they are compared, as the cost of running a task at all.
const OVERHEAD_BYTES: f64 = 4096.0;

impl TaskDurations {
    /// A task with more input is allowed more time: skew is no reason to run it twice.
    fn is_slow(&self, elapsed: Duration, bytes: u64) -> bool {
        self.mean().is_some_and(|mean| {
            let mean_bytes = self.bytes as f64 / f64::from(self.count);
            let size = ((bytes as f64 + OVERHEAD_BYTES) / (mean_bytes + OVERHEAD_BYTES)).max(1.0);
            elapsed.saturating_sub(SLOW_MARGIN).as_secs_f64() > mean.as_secs_f64() * size * SLOW_FACTOR
        })
    }
}

impl ScheduledJob {
    pub(super) fn durations_mut(&mut self, kind: TaskKind) -> &mut TaskDurations {
        if kind == TaskKind::Reduce { &mut self.reduce_durations } else { &mut self.map_durations }
    }

    pub(super) fn start_backup_tasks(&mut self, context: &mut SchedulerContext) {
        if context.registry.free().next().is_none() {
            return;
        }
        let stragglers = self.attempts.iter().filter(|&(&id, attempt)| self.is_straggler(context, id, attempt));
        let stragglers = Vec::from_iter(stragglers.map(|(&id, &attempt)| (id, attempt)));
        for same_kind in stragglers.chunk_by(|(a, _), (b, _)| a.task.kind == b.task.kind) {
            let kind = same_kind[0].0.task.kind;
            // Computed once, since there may be thousands of stragglers while no worker has a free slot.
            let mut spare =
                Vec::from_iter(context.registry.free().filter(|&worker| self.is_spare(context, kind, worker)));
            for &(id, attempt) in same_kind {
                let Some(worker) = self.nearest(context, &spare, id.task, attempt.worker) else { continue };
                if attempt.phase == AttemptPhase::Ready {
                    self.kill(context, id);
                } else {
                    self.attempt_counts.backup += 1;
                }
                self.launch(context, id.task, worker);
                spare.retain(|&other| other != worker || self.is_spare(context, kind, worker));
            }
        }
    }

    fn is_straggler(&self, context: &SchedulerContext, id: AttemptId, attempt: &AttemptRecord) -> bool {
        let (bytes, elapsed) = (self.task(id.task).bytes, context.now - attempt.since);
        let all_outputs_available = self.maps_done as usize == self.maps.len();
        let backups = self.policy.backup_tasks && self.task(id.task).failures.len() < self.policy.max_attempts as usize;
        let is_straggler = match (id.task.kind, attempt.phase) {
            (TaskKind::Reduce, _) if !self.idle_reduces.is_empty() => false,
            // Moving means fetching again, which is worth it only after a wait as long as a reduce takes.
            (TaskKind::Reduce, AttemptPhase::Ready) => {
                (all_outputs_available || !self.needs_maps())
                    && elapsed > SLOT_WAIT + self.reduce_durations.mean().unwrap_or_default()
            }
            (TaskKind::Reduce, AttemptPhase::Shuffling) => {
                let fetching = elapsed.min(context.now - self.all_outputs_at);
                backups
                    && all_outputs_available
                    && self.reduce_durations.is_slow(fetching.saturating_sub(SLOT_WAIT) / 2, bytes)
            }
            (TaskKind::Reduce, AttemptPhase::Running) => backups && self.reduce_durations.is_slow(elapsed, bytes),
            _ => backups && self.needs_maps() && self.map_durations.is_slow(elapsed, bytes),
        };
        is_straggler && self.attempts_of(id.task).count() == 1
    }

    /// Whether the worker has a slot that none of this job's reducers is about to take.
    pub(super) fn is_spare(&self, context: &SchedulerContext, kind: TaskKind, worker: WorkerId) -> bool {
        let reducers = self.worker_uses.get(&worker).map_or(0, |worker_use| worker_use.reducers);
        self.has_free_resources(context, worker)
            && !self.is_reserved(context, worker)
            && self.can_use(context, worker)
            && (kind != TaskKind::Reduce || reducers < self.capacity_on(context, worker))
    }

    fn nearest(
        &self,
        context: &SchedulerContext,
        spare: &[WorkerId],
        task: TaskId,
        slow: WorkerId,
    ) -> Option<WorkerId> {
        [LocalityLevel::Node, LocalityLevel::Rack, LocalityLevel::Remote].into_iter().find_map(|locality| {
            let mut there = spare.iter().copied().filter(|&worker| self.locality(context, task, worker) == locality);
            there.find(|&worker| worker != slow && self.is_suitable(context, Some(task), worker))
        })
    }
}
