//! Checks what sharing promises, by plain counts of what runs.

use std::collections::BTreeMap;

use chunkmill_mapreduce_master::schedule::WorkerId;
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, TaskKind};

use super::cluster::Cluster;
use super::workload::{Job, JobKind, Workload};
use crate::simulation::Checked;

/// The default of `preempt-after`, and time for several users to be served in turn.
const UNFAIR_FOR_MS: u64 = 3000 + 2000;
const SMALL_JOB_MS: u64 = 15_000;

pub struct Oracle {
    pub workload: Workload,
    /// Since when the job has been owed a slot by the user.
    unfair_since_ms: BTreeMap<(JobId, String), u64>,
    settled_preemptions: u32,
    settled_finishes: u32,
}

impl Oracle {
    pub fn new(workload: Workload) -> Self {
        Self { workload, unfair_since_ms: BTreeMap::new(), settled_preemptions: 0, settled_finishes: 0 }
    }

    pub fn job(&self, id: JobId) -> &Job {
        &self.workload.jobs[id.number as usize]
    }

    pub fn check_worker(&self, cluster: &Cluster, id: WorkerId) -> Checked {
        let worker = &self.workload.workers[id.0 as usize];
        let here = cluster.running().filter(|(_, attempt)| attempt.worker == id);
        let policies = Vec::from_iter(here.map(|(attempt, _)| &self.job(attempt.job).policy));
        let busy = policies.iter().fold(Resources::default(), |busy, policy| busy.plus(policy.demand));
        if busy.cores > worker.slots || busy.memory_bytes > worker.memory_bytes || busy.gpus > worker.gpus {
            return Err(format!("{id:?} runs {busy:?}, which is more than it has"));
        } else if policies.iter().any(|policy| !worker.labels.satisfy(&policy.required_labels)) {
            return Err(format!("{id:?} runs a task that requires another label"));
        }
        Ok(())
    }

    /// While a map waits no slot is idle, and no user keeps for long a slot that would even out the shares.
    pub fn check_shares(&mut self, cluster: &Cluster) -> Checked {
        if !self.workload.is_uniform {
            return Ok(());
        }
        let held =
            |user: &str| cluster.running().filter(|(id, _)| self.job(id.job).policy.owner == user).count() as u32;
        let waiting = cluster.jobs.keys().filter(|&&id| cluster.maps_begun(id) < self.job(id).maps as usize);
        let mut unfair = BTreeMap::new();
        for (job, user) in waiting.map(|&id| (id, &self.job(id).policy.owner)) {
            if (cluster.running().count() as u32) < self.workload.slots() {
                return Err(format!("a slot is idle while {user} waits"));
            }
            for (other, weight) in &self.workload.weights {
                // One reduce may have been rescued, since it can use only one worker.
                let reduces = cluster.running().filter(|(id, _)| id.task.kind == TaskKind::Reduce);
                let excused = reduces.filter(|(id, _)| self.job(id.job).policy.owner == *other).take(1).count() as u32;
                if held(other).saturating_sub(1 + excused) * self.workload.weights[user] >= (held(user) + 1) * weight {
                    let pair = (job, other.clone());
                    let since_ms = self.unfair_since_ms.get(&pair).copied().unwrap_or(cluster.now_ms);
                    if cluster.now_ms - since_ms > UNFAIR_FOR_MS {
                        return Err(format!("{user} stays at {} slots while {other} has {}", held(user), held(other)));
                    }
                    unfair.insert(pair, since_ms);
                }
            }
        }
        self.unfair_since_ms = unfair;
        Ok(())
    }

    /// A small job ends soon.
    pub fn check_small_jobs(&self, cluster: &Cluster) -> Checked {
        let is_late = |job: &Job| job.kind == JobKind::Small && cluster.now_ms > job.arrives_ms + SMALL_JOB_MS;
        let late = cluster.jobs.keys().find(|&&id| self.workload.can_be_even() && is_late(self.job(id)));
        late.map_or(Ok(()), |id| Err(format!("the small {id} has not ended in time")))
    }

    /// Counts a task that has ended, or an attempt that was preempted, while no job comes or goes. Tasks of different
    /// sizes never add up to even shares, so there some preemption goes on.
    pub fn check_settled(&mut self, is_preempted: bool) -> Checked {
        *if is_preempted { &mut self.settled_preemptions } else { &mut self.settled_finishes } += 1;
        let allowed = if self.workload.can_be_even() { 0 } else { self.workload.slots() + self.settled_finishes / 2 };
        match self.settled_preemptions {
            count if count > allowed => Err(format!("{count} attempts were preempted though nothing changes")),
            _ => Ok(()),
        }
    }

    /// `victim` is about to be ended, so that `successor` can start.
    pub fn check_preemption(&self, cluster: &Cluster, victim: AttemptId, successor: AttemptId) -> Checked {
        let (loser, winner) = (&self.job(victim.job).policy, &self.job(successor.job).policy);
        if loser.owner == winner.owner && loser.priority >= winner.priority {
            return Err(format!("{} was preempted for a job of its owner with no higher priority", victim.job));
        }
        // A map can run anywhere, so it has no reason to pass an attempt over.
        let is_free_choice = self.workload.is_uniform && successor.task.kind == TaskKind::Map;
        let since_ms = cluster.attempts[&victim].since_ms;
        let is_like = |id: &AttemptId| id.job == victim.job && id.task.kind == TaskKind::Map;
        if is_free_choice && cluster.running().any(|(id, it)| is_like(id) && it.since_ms > since_ms) {
            return Err(format!("{} of {} was preempted before a younger attempt", victim.task, victim.job));
        }
        Ok(())
    }
}
