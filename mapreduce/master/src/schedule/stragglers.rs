//! Near the end of a phase, gives slow attempts a rival on another worker.

use std::time::Duration;

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::LocalityLevel;
use chunkmill_mapreduce_state::ids::{AttemptId, TaskId, TaskKind};

use super::job::Job;
use super::records::Attempt;
use super::{Shared, WorkerId};

/// An attempt is slow once it has taken this many times what is expected of it, and the margin besides.
const SLOW_FACTOR: f64 = 2.0;
const SLOW_MARGIN: Duration = Duration::from_secs(1);
/// How long a ready reducer waits for a slot before it moves to a worker that has one.
const SLOT_WAIT: Duration = Duration::from_secs(2);
/// Added to sizes before they are compared, as the cost of running a task at all.
const OVERHEAD_BYTES: f64 = 4096.0;

/// How long the finished attempts of a kind took.
#[derive(Default)]
pub(super) struct Pace {
    count: u32,
    time: Duration,
    bytes: u64,
}

impl Pace {
    pub fn record(&mut self, time: Duration, bytes: u64) {
        self.count += 1;
        self.time += time;
        self.bytes += bytes;
    }

    pub fn mean(&self) -> Option<Duration> {
        self.time.checked_div(self.count)
    }

    /// A task with more input is allowed more time: skew is no reason to run it twice.
    fn is_slow(&self, elapsed: Duration, bytes: u64) -> bool {
        self.mean().is_some_and(|mean| {
            let mean_bytes = self.bytes as f64 / f64::from(self.count);
            let size = ((bytes as f64 + OVERHEAD_BYTES) / (mean_bytes + OVERHEAD_BYTES)).max(1.0);
            elapsed.saturating_sub(SLOW_MARGIN).as_secs_f64() > mean.as_secs_f64() * size * SLOW_FACTOR
        })
    }
}

impl Job {
    pub(super) fn pace_mut(&mut self, kind: TaskKind) -> &mut Pace {
        if kind == TaskKind::Reduce { &mut self.reduce_pace } else { &mut self.map_pace }
    }

    pub(super) fn relieve_stragglers(&mut self, shared: &mut Shared) {
        if shared.roster.free().next().is_none() {
            return;
        }
        let lagging = self.attempts.iter().filter(|&(&id, attempt)| self.lags(shared, id, attempt));
        let lagging = Vec::from_iter(lagging.map(|(&id, &attempt)| (id, attempt)));
        for same_kind in lagging.chunk_by(|(a, _), (b, _)| a.task.kind == b.task.kind) {
            let kind = same_kind[0].0.task.kind;
            // Found once, since thousands may lag while no worker has room.
            let mut spare = Vec::from_iter(shared.roster.free().filter(|&worker| self.is_spare(shared, kind, worker)));
            for &(id, attempt) in same_kind {
                let Some(worker) = self.nearest(shared, &spare, id.task, attempt.worker) else { continue };
                if attempt.phase == AttemptPhase::Ready {
                    self.kill(shared, id);
                } else {
                    self.tally.backup += 1;
                }
                self.launch(shared, id.task, worker);
                spare.retain(|&other| other != worker || self.is_spare(shared, kind, worker));
            }
        }
    }

    fn lags(&self, shared: &Shared, id: AttemptId, attempt: &Attempt) -> bool {
        let (bytes, elapsed) = (self.task(id.task).bytes, shared.now - attempt.since);
        let outputs_whole = self.maps_done as usize == self.maps.len();
        let backups = self.policy.backup_tasks && self.task(id.task).failures.len() < self.policy.max_attempts as usize;
        let lags = match (id.task.kind, attempt.phase) {
            (TaskKind::Reduce, _) if !self.idle_reduces.is_empty() => false,
            // Moving means fetching again, which is worth it only after a wait as long as a reduce takes.
            (TaskKind::Reduce, AttemptPhase::Ready) => {
                (outputs_whole || !self.needs_maps())
                    && elapsed > SLOT_WAIT + self.reduce_pace.mean().unwrap_or_default()
            }
            (TaskKind::Reduce, AttemptPhase::Shuffling) => {
                let fetching = elapsed.min(shared.now - self.outputs_whole_at);
                backups && outputs_whole && self.reduce_pace.is_slow(fetching.saturating_sub(SLOT_WAIT) / 2, bytes)
            }
            (TaskKind::Reduce, AttemptPhase::Running) => backups && self.reduce_pace.is_slow(elapsed, bytes),
            _ => backups && self.needs_maps() && self.map_pace.is_slow(elapsed, bytes),
        };
        lags && self.attempts_of(id.task).count() == 1
    }

    /// Whether the worker has a slot that none of this job's reducers is about to take.
    fn is_spare(&self, shared: &Shared, kind: TaskKind, worker: WorkerId) -> bool {
        let reducers = self.seats.get(&worker).map_or(0, |seat| seat.reducers);
        self.has_room(shared, worker)
            && !shared.reserved.contains(&worker)
            && self.can_use(shared, worker)
            && (kind != TaskKind::Reduce || reducers < self.places_on(shared, worker))
    }

    fn nearest(&self, shared: &Shared, spare: &[WorkerId], task: TaskId, slow: WorkerId) -> Option<WorkerId> {
        [LocalityLevel::Node, LocalityLevel::Rack, LocalityLevel::Remote].into_iter().find_map(|distance| {
            let mut there = spare.iter().copied().filter(|&worker| self.distance(shared, task, worker) == distance);
            there.find(|&worker| worker != slow && self.suits(shared, Some(task), worker))
        })
    }
}
