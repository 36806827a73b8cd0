//! Several users compete for a small cluster. The scheduler is the real one, and nothing fails.
//!
//! Jobs arrive for a minute. All that have an end must reach it, beside those that have none. Once only those are left
//! and have had time to settle, preemption must all but stop.

mod cluster;
mod oracle;
mod workload;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chunkmill_dfs::Settings;
use chunkmill_mapreduce_master::schedule::{
    ClusterConditions, LinkId, RackId, Scheduler, SchedulerAction, SchedulerEvent, WorkerHost, WorkerId,
};
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, AttemptPhase, WorkerUpdate};
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, MapOutputId, MapOutputsDigest, TaskKind};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{AttemptSuccess, TaskOutput};

use self::cluster::{Attempt, Cluster};
use self::oracle::Oracle;
use self::workload::{ARRIVALS_MS, JobKind, Workload};
use super::event_queue::EventQueue;
use super::{Checked, Summary};

const TICK_MS: u64 = 200;
const FETCH_MS: u64 = 100;
const DEADLINE_MS: u64 = 3_600_000;
const SETTLE_MS: u64 = 45_000;
const WATCH_MS: u64 = 45_000;

enum Event {
    Tick,
    Arrives(JobId),
    Fetched(AttemptId),
    Ends(AttemptId),
}

struct World {
    rng: fastrand::Rng,
    start: Instant,
    event_queue: EventQueue<Event>,
    scheduler: Scheduler,
    cluster: Cluster,
    oracle: Oracle,
    /// When the last job came or ended.
    changed_ms: u64,
    summary: Summary,
}

/// Runs one seed. The error names it, the simulated time and the broken promise.
pub fn run(seed: u64) -> Result<Summary, String> {
    let mut world = World::new(seed);
    world.run().map_err(|broken| format!("seed {seed}, at {} ms: {broken}", world.cluster.now_ms))?;
    Ok(Summary { fingerprint: world.rng.get_seed(), ..world.summary })
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rng, start) = (fastrand::Rng::with_seed(seed), Instant::now());
        Self {
            oracle: Oracle::new(Workload::draw(&mut rng)),
            rng,
            start,
            event_queue: EventQueue::default(),
            scheduler: Scheduler::new(start, Settings::default().dead_after, 0),
            cluster: Cluster::default(),
            changed_ms: ARRIVALS_MS,
            summary: Summary::default(),
        }
    }

    fn run(&mut self) -> Checked {
        self.set_up()?;
        while self.unfinished().is_some() || self.cluster.now_ms < self.changed_ms + SETTLE_MS + WATCH_MS {
            if let Some(job) = self.unfinished().filter(|_| self.cluster.now_ms > DEADLINE_MS) {
                return Err(format!("{job} starves"));
            }
            let (time_ms, event) = self.event_queue.pop().expect("every tick schedules the next");
            self.cluster.now_ms = time_ms;
            self.summary.events += 1;
            self.handle(event)?;
        }
        Ok(())
    }

    fn set_up(&mut self) -> Checked {
        let Settings { dead_after, preempt_after, .. } = Settings::default();
        let weights = self.oracle.workload.weights.clone().into();
        let conditions = ClusterConditions { dead_after, preempt_after, weights, ..ClusterConditions::default() };
        self.schedule(SchedulerEvent::ClusterConditions(conditions))?;
        for (number, registration) in (0..).zip(self.oracle.workload.workers.clone()) {
            let host = WorkerHost { worker: WorkerId(number), rack: RackId(0) };
            self.schedule(SchedulerEvent::Joined { host, link: LinkId(0), address: None, registration })?;
        }
        for (number, job) in (0..).zip(&self.oracle.workload.jobs) {
            self.event_queue.add(job.arrives_ms, Event::Arrives(JobId { number, era: 0 }));
        }
        self.event_queue.add(0, Event::Tick);
        Ok(())
    }

    fn unfinished(&self) -> Option<JobId> {
        self.cluster.jobs.keys().copied().find(|&job| self.oracle.job(job).kind != JobKind::Endless)
    }

    fn is_settled(&self) -> bool {
        self.unfinished().is_none() && self.cluster.now_ms > self.changed_ms + SETTLE_MS
    }

    fn handle(&mut self, event: Event) -> Checked {
        match event {
            Event::Tick => {
                self.after(TICK_MS, Event::Tick);
                self.schedule(SchedulerEvent::Tick)?;
                self.oracle.check_shares(&self.cluster)?;
                self.oracle.check_small_jobs(&self.cluster)
            }
            Event::Arrives(job) => {
                self.cluster.jobs.insert(job, Default::default());
                self.schedule(SchedulerEvent::Begin(Box::new(self.oracle.job(job).phase(job))))
            }
            Event::Fetched(id) => self.end_fetching(id),
            Event::Ends(id) => self.finish(id),
        }
    }

    fn end_fetching(&mut self, id: AttemptId) -> Checked {
        let Some(attempt) = self.cluster.attempts.get_mut(&id) else { return Ok(()) };
        if self.cluster.jobs[&id.job].len() < self.oracle.job(id.job).maps as usize {
            self.after(FETCH_MS * 5, Event::Fetched(id));
            return Ok(());
        }
        attempt.phase = AttemptPhase::Ready;
        let (worker, update) = (attempt.worker, WorkerUpdate::Shuffled { attempt: id, bytes: 1 });
        self.schedule(SchedulerEvent::WorkerUpdate { worker, link: LinkId(0), update })
    }

    fn finish(&mut self, id: AttemptId) -> Checked {
        let Some(Attempt { worker, .. }) = self.cluster.attempts.remove(&id) else { return Ok(()) };
        if self.is_settled() {
            self.oracle.check_settled(false)?;
        }
        let output = if id.task.kind == TaskKind::Map {
            self.cluster.jobs.entry(id.job).or_default().insert(id.task);
            TaskOutput::MapOutput { name: MapOutputId { split_key: id.task.number.into(), digest: 0 }, bytes: 1 }
        } else {
            let mut read = MapOutputsDigest::default();
            (0..self.oracle.job(id.job).maps).for_each(|map| read.add(map, 0));
            TaskOutput::Reduced { read, bytes: 1, heavy_keys: Vec::new() }
        };
        let (counters, skipped) = (BTreeMap::new(), JsonEncoded::new(Vec::new()));
        let (files, staged) = Default::default();
        let success = AttemptSuccess { attempt: id, output, counters, skipped, files, parts: 0, columns: None, staged };
        let (outcome, log) = (AttemptOutcome::Succeeded(Box::new(success)), JsonEncoded::new(Default::default()));
        let update = WorkerUpdate::Ended { attempt: id, outcome, log };
        self.schedule(SchedulerEvent::WorkerUpdate { worker, link: LinkId(0), update })
    }

    fn schedule(&mut self, event: SchedulerEvent) -> Checked {
        let actions = self.scheduler.handle(self.start + Duration::from_millis(self.cluster.now_ms), event);
        let mut complete = Vec::new();
        for (index, action) in actions.iter().enumerate() {
            match *action {
                SchedulerAction::Start { worker, attempt, .. } if attempt.task.kind == TaskKind::Reduce => {
                    let fetching = Attempt { worker, phase: AttemptPhase::Shuffling, since_ms: self.cluster.now_ms };
                    self.cluster.attempts.insert(attempt, fetching);
                    self.after(FETCH_MS, Event::Fetched(attempt));
                }
                SchedulerAction::Start { worker, attempt, .. } | SchedulerAction::GrantSlot { worker, attempt } => {
                    self.start_in_slot(worker, attempt)?
                }
                SchedulerAction::Kill { attempt, .. } => self.kill(attempt, &actions[index..])?,
                SchedulerAction::Complete(job) => complete.push(job),
                SchedulerAction::Fail { job, ref fatal_error, .. } => return Err(format!("{job}: {fatal_error:?}")),
                _ => {}
            }
        }
        for job in complete {
            self.cluster.jobs.remove(&job);
            self.changed_ms = self.changed_ms.max(self.cluster.now_ms);
            self.schedule(SchedulerEvent::Stop(job))?;
        }
        Ok(())
    }

    fn start_in_slot(&mut self, worker: WorkerId, id: AttemptId) -> Checked {
        self.cluster
            .attempts
            .insert(id, Attempt { worker, phase: AttemptPhase::Running, since_ms: self.cluster.now_ms });
        let longest_ms = self.oracle.job(id.job).task_ms;
        let takes_ms = self.rng.u64(longest_ms / 2..=longest_ms);
        self.after(takes_ms, Event::Ends(id));
        self.oracle.check_worker(&self.cluster, worker)
    }

    /// `later` are the scheduler's actions from this one on.
    fn kill(&mut self, id: AttemptId, later: &[SchedulerAction]) -> Checked {
        let Attempt { worker: place, phase, .. } = self.cluster.attempts[&id];
        if phase == AttemptPhase::Running {
            let successor = later.iter().find_map(|action| match *action {
                SchedulerAction::Start { worker, attempt, .. } | SchedulerAction::GrantSlot { worker, attempt } => {
                    Some(attempt).filter(|_| worker == place)
                }
                _ => None,
            });
            let successor = successor.ok_or_else(|| format!("{} of {} was preempted in vain", id.task, id.job))?;
            if self.is_settled() {
                self.oracle.check_settled(true)?;
            }
            self.oracle.check_preemption(&self.cluster, id, successor)?;
            let [loser, winner] = [id, successor].map(|attempt| &self.oracle.job(attempt.job).policy);
            self.summary.count(match () {
                () if loser.owner == winner.owner => "preempted for a priority",
                () if loser.demand.gpus > 0 && winner.demand.gpus > 0 => "preempted for a GPU",
                () if successor.task.kind == TaskKind::Reduce => "preempted for a reduce",
                () => "preempted for a map",
            });
        } else {
            self.summary.count("reducer moved");
        }
        self.cluster.attempts.remove(&id);
        Ok(())
    }

    fn after(&mut self, delay_ms: u64, event: Event) {
        self.event_queue.add(self.cluster.now_ms + delay_ms, event);
    }
}

#[cfg(test)]
mod tests {
    use crate::simulation::seeds;

    #[test]
    fn shares_hold_for_their_seeds() {
        let claims =
            ["preempted for a priority", "preempted for a GPU", "preempted for a reduce", "preempted for a map"];
        seeds::sweep(super::run, &[&claims[..], &["reducer moved"]].concat());
    }

    #[test]
    fn a_sharing_seed_replays_exactly() {
        seeds::check_replay(super::run);
    }
}
