//! What really runs where, as it follows from the scheduler's actions.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_mapreduce_master::schedule::WorkerId;
use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, TaskId, TaskKind};

#[derive(Clone, Copy)]
pub struct Attempt {
    pub worker: WorkerId,
    pub phase: AttemptPhase,
    /// When it entered this phase.
    pub since_ms: u64,
}

#[derive(Default)]
pub struct Cluster {
    pub now_ms: u64,
    pub attempts: BTreeMap<AttemptId, Attempt>,
    /// The jobs that have arrived and not ended, each with its finished maps.
    pub jobs: BTreeMap<JobId, BTreeSet<TaskId>>,
}

impl Cluster {
    pub fn running(&self) -> impl Iterator<Item = (&AttemptId, &Attempt)> + Clone {
        self.attempts.iter().filter(|(_, attempt)| attempt.phase == AttemptPhase::Running)
    }

    pub fn maps_begun(&self, job: JobId) -> usize {
        self.jobs[&job].len() + self.attempts.keys().filter(|id| id.job == job && id.task.kind == TaskKind::Map).count()
    }
}
