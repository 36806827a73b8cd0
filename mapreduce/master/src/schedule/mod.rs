//! Decides which attempt runs where. It does no I/O and is told the time, so a simulator drives it as the master does.
//!
//! Its state is O(M + R) for each job, and a phase's maps come in batches. An event costs time for the tasks that it
//! concerns, and at most a look at each worker and running attempt.

mod complaints;
mod dispatch;
mod events;
mod feed;
mod job;
mod leaving;
mod losses;
mod outcomes;
mod queue;
mod records;
mod room;
mod roster;
mod standing;
mod stragglers;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::link::{WorkerRegistration, WorkerUpdate};
use chunkmill_mapreduce_state::Attempts;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};

pub use events::{
    Action, Circumstances, Event, Host, JobFailureCause, LinkId, MapShape, Phase, Policy, RackId, WorkerId,
};
use job::Job;
use roster::Roster;

/// How long jobs wait while no worker at all is there.
pub const NO_WORKERS_FOR: Duration = Duration::from_secs(600);

pub struct Scheduler {
    jobs: BTreeMap<JobId, Job>,
    /// Phases that have maps to come.
    coming: BTreeMap<JobId, Job>,
    shared: Shared,
}

/// What every job acts on.
struct Shared {
    now: Instant,
    started: Instant,
    roster: Roster,
    dead_after: Duration,
    drain_grace: Duration,
    /// Until then, a worker that has stopped cleanly may be the cause of any loss.
    restart_until: Instant,
    /// Workers whose free slots some job keeps for a large task, as of this tick.
    reserved: BTreeSet<WorkerId>,
    next_serial: u64,
    /// How many slots have been given out.
    turns: u64,
    actions: Vec<Action>,
    /// Work has appeared that any worker might take, not only the one that was heard from.
    stirred: bool,
}

impl Scheduler {
    /// `first_serial` must be random, so that attempts differ from those of earlier leaders.
    pub fn new(now: Instant, dead_after: Duration, first_serial: u64) -> Self {
        let roster = Roster::new(now);
        let shared = Shared {
            now,
            started: now,
            roster,
            dead_after,
            drain_grace: Duration::ZERO,
            restart_until: now,
            reserved: BTreeSet::new(),
            next_serial: first_serial,
            turns: 0,
            actions: Vec::new(),
            stirred: false,
        };
        Self { jobs: BTreeMap::new(), coming: BTreeMap::new(), shared }
    }

    /// Applies one event and returns what must happen because of it.
    pub fn handle(&mut self, now: Instant, event: Event) -> Vec<Action> {
        self.shared.now = now;
        let mut heard_from = None;
        match event {
            Event::Begin(phase) => {
                let job = Job::new(&mut self.shared, *phase);
                self.begin_once_whole(job);
            }
            Event::Maps { job, maps } => {
                let mut job = self.coming.remove(&job).expect("maps come only for a phase that awaits them");
                job.add_maps(&mut self.shared, maps);
                self.begin_once_whole(job);
            }
            Event::Stop(job) => self.stop(job),
            Event::Joined { host, link, address, registration } => {
                self.shared.roster.attach(host, link, address, &registration);
                self.join(host.worker, registration);
            }
            Event::Detached { worker, link } => self.shared.roster.detach(worker, link, now),
            Event::Dead(worker) => self.lose(worker),
            Event::WorkerUpdate { worker, link, update } if self.shared.roster.is_current(worker, link) => {
                self.update(worker, update);
                heard_from = Some(worker);
            }
            Event::WorkerUpdate { .. } => {}
            Event::Rejected { job, task } => self.with_job(job, |job, shared| job.reject(shared, task)),
            Event::Circumstances(circumstances) => self.follow(circumstances),
            Event::Tick => self.tick(),
        }
        self.settle();
        self.dispatch(heard_from);
        std::mem::take(&mut self.shared.actions)
    }

    pub fn attempts(&self, job: JobId) -> Option<Attempts> {
        self.jobs.get(&job).map(|job| job.tally)
    }

    pub fn is_complete(&self, job: JobId) -> bool {
        self.jobs.get(&job).is_some_and(Job::is_complete)
    }

    pub fn is_running(&self, attempt: AttemptId) -> bool {
        self.jobs.get(&attempt.job).is_some_and(|job| job.attempts.contains_key(&attempt))
    }

    fn with_job(&mut self, id: JobId, act: impl FnOnce(&mut Job, &mut Shared)) {
        if let Some(job) = self.jobs.get_mut(&id) {
            act(job, &mut self.shared);
        }
    }

    fn begin_once_whole(&mut self, mut job: Job) {
        if job.maps_to_come > 0 {
            return drop(self.coming.insert(job.id, job));
        }
        self.stop(job.id);
        for worker in Vec::from_iter(self.shared.roster.attached()) {
            job.join(&mut self.shared, worker, &[]);
        }
        self.jobs.insert(job.id, job);
    }

    fn stop(&mut self, job: JobId) {
        self.coming.remove(&job);
        if let Some(mut job) = self.jobs.remove(&job) {
            job.kill_all(&mut self.shared);
        }
    }

    fn join(&mut self, worker: WorkerId, mut registration: WorkerRegistration) {
        for job in self.jobs.values_mut() {
            let own: Vec<_> = registration.running.extract_if(.., |(id, _)| id.job == job.id).collect();
            job.join(&mut self.shared, worker, &own);
        }
        self.shared
            .actions
            .extend(registration.running.into_iter().map(|(attempt, _)| Action::Kill { worker, attempt }));
    }

    /// The one path for a worker that has gone.
    fn lose(&mut self, worker: WorkerId) {
        if self.shared.roster.bury(worker) {
            self.shared.actions.push(Action::Dismiss(worker));
        }
        self.jobs.values_mut().for_each(|job| job.lose_worker(&mut self.shared, worker));
    }

    fn update(&mut self, worker: WorkerId, update: WorkerUpdate) {
        match update {
            WorkerUpdate::FinishedAttempts { job, description_serial, successes } => {
                self.with_job(job, |job, shared| job.take_offers(shared, worker, description_serial, successes));
            }
            WorkerUpdate::Shuffled { attempt, bytes } => {
                self.with_job(attempt.job, |job, shared| job.shuffled(shared, worker, attempt, bytes));
            }
            WorkerUpdate::Ended { attempt, outcome, log } => {
                let ran = Duration::try_from_secs_f64(log.seconds).unwrap_or_default();
                self.with_job(attempt.job, |job, shared| job.ended(shared, worker, attempt, outcome, ran));
            }
            WorkerUpdate::OutputLost { job, name } => {
                self.with_job(job, |job, shared| job.lose_named(shared, worker, name))
            }
            WorkerUpdate::FetchFailure { attempt, holder } => {
                self.with_job(attempt.job, |job, shared| job.complaint(shared, worker, attempt, WorkerId(holder)));
            }
            WorkerUpdate::Stopping => self.let_stop(worker),
        }
    }

    fn tick(&mut self) {
        let now = self.shared.now;
        for worker in self.shared.roster.overdue(now, self.shared.dead_after) {
            self.lose(worker);
        }
        let deserted = self.shared.roster.deserted_since();
        for job in self.jobs.values_mut() {
            if job.policy.deadline.is_some_and(|deadline| now >= deadline) {
                job.fatal_error.get_or_insert(JobFailureCause::TimedOut);
            } else if deserted.is_some_and(|since| now >= since.max(job.began) + NO_WORKERS_FOR) {
                job.fatal_error.get_or_insert(JobFailureCause::NoWorkers);
            }
            job.vacate(&mut self.shared);
            job.check_fit(&self.shared);
        }
        // Fresh work goes first: backup tasks get only the slots that nothing else wants.
        self.shared.stirred = true;
        self.shared.reserved.clear();
        self.settle();
        self.dispatch(None);
        self.jobs.values_mut().for_each(|job| job.relieve_stragglers(&mut self.shared));
    }

    /// Drops doomed jobs and announces complete ones.
    fn settle(&mut self) {
        for (_, mut job) in self.jobs.extract_if(.., |_, job| job.fatal_error.is_some()) {
            job.kill_all(&mut self.shared);
            let fail = |fatal_error| Action::Fail { job: job.id, fatal_error, attempts: job.tally };
            self.shared.actions.extend(job.fatal_error.take().map(fail));
        }
        for job in self.jobs.values_mut() {
            let complete = job.is_complete();
            if complete && !job.announced {
                job.kill_all(&mut self.shared);
                self.shared.actions.push(Action::Complete(job.id));
            }
            job.announced = complete;
        }
    }
}
