//! Decides which attempt runs where. It does no I/O and is told the time, so a simulator drives it as the master does.
//!
//! Its state is O(M + R) for each job, and a phase's maps come in batches. An event costs time for the tasks that it
//! concerns, and at most a look at each worker and running attempt.

mod backup_tasks;
mod dispatch;
mod drains_and_restarts;
mod events;
mod excluded_workers;
mod fair_share;
mod fetch_failures;
mod finished_attempts;
mod job;
mod locality_queue;
mod lost_workers;
mod output_announcer;
mod preemption;
mod records;
mod resource_fit;
mod starvation;
mod status;
#[cfg(test)]
mod tests;
mod users;
mod victims;
mod worker_registry;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chunkmill_dfs::Settings;
use chunkmill_mapreduce_protocol::link::{WorkerRegistration, WorkerUpdate};
use chunkmill_mapreduce_state::Attempts;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};

pub use events::{
    ClusterConditions, JobFailureCause, LinkId, MapSpec, PhaseSpec, RackId, SchedulerAction, SchedulerEvent,
    SchedulingPolicy, WorkerHost, WorkerId,
};
use job::ScheduledJob;
pub use status::{ResourceKind, WaitReason};
use users::Users;
use worker_registry::WorkerRegistry;

/// How long jobs wait while no worker at all is there.
pub const NO_WORKERS_FOR: Duration = Duration::from_secs(600);

pub struct Scheduler {
    jobs: BTreeMap<JobId, ScheduledJob>,
    /// Phases whose maps are still being loaded.
    coming: BTreeMap<JobId, ScheduledJob>,
    context: SchedulerContext,
}

/// The part of the scheduler's state that all jobs share.
struct SchedulerContext {
    now: Instant,
    started: Instant,
    registry: WorkerRegistry,
    users: Users,
    preempt_after: Duration,
    dead_after: Duration,
    drain_grace: Duration,
    /// Until then, a worker that has stopped cleanly may be the cause of any loss.
    restart_until: Instant,
    /// Workers whose free slots some job keeps for a large task, as of this tick.
    reserved: BTreeSet<WorkerId>,
    /// Likewise, those whose free GPUs some job keeps.
    reserved_gpus: BTreeSet<WorkerId>,
    next_serial: u64,
    /// Counts the slots that have been given out, and the searches for one.
    turns: u64,
    actions: Vec<SchedulerAction>,
    /// Work has appeared that any worker might take, not only the one that was heard from.
    has_new_work: bool,
}

impl Scheduler {
    /// `first_serial` must be random, so that attempts differ from those of earlier leaders.
    pub fn new(now: Instant, dead_after: Duration, first_serial: u64) -> Self {
        let registry = WorkerRegistry::new(now);
        let context = SchedulerContext {
            now,
            started: now,
            registry,
            users: Users::default(),
            preempt_after: Settings::default().preempt_after,
            dead_after,
            drain_grace: Duration::ZERO,
            restart_until: now,
            reserved: BTreeSet::new(),
            reserved_gpus: BTreeSet::new(),
            next_serial: first_serial,
            turns: 0,
            actions: Vec::new(),
            has_new_work: false,
        };
        Self { jobs: BTreeMap::new(), coming: BTreeMap::new(), context }
    }

    /// Applies one event and returns what must happen because of it.
    pub fn handle(&mut self, now: Instant, event: SchedulerEvent) -> Vec<SchedulerAction> {
        self.context.now = now;
        let mut heard_from = None;
        match event {
            SchedulerEvent::Begin(phase) => {
                let job = ScheduledJob::new(&mut self.context, *phase);
                self.begin_once_loaded(job);
            }
            SchedulerEvent::Maps { job, maps } => {
                let mut job = self.coming.remove(&job).expect("maps come only for a phase that awaits them");
                job.add_maps(&mut self.context, maps);
                self.begin_once_loaded(job);
            }
            SchedulerEvent::Stop(job) => self.stop(job),
            SchedulerEvent::Joined { host, link, address, registration } => {
                self.context.registry.attach(host, link, address, &registration);
                self.join(host.worker, registration);
            }
            SchedulerEvent::Detached { worker, link } => self.context.registry.detach(worker, link, now),
            SchedulerEvent::Dead(worker) => self.lose(worker),
            SchedulerEvent::WorkerUpdate { worker, link, update } if self.context.registry.is_current(worker, link) => {
                self.update(worker, update);
                heard_from = Some(worker);
            }
            SchedulerEvent::WorkerUpdate { .. } => {}
            SchedulerEvent::Rejected { job, task } => self.with_job(job, |job, context| job.reject(context, task)),
            SchedulerEvent::ClusterConditions(conditions) => self.follow(conditions),
            SchedulerEvent::Tick => self.tick(),
        }
        self.report_ended_jobs();
        self.dispatch(heard_from);
        std::mem::take(&mut self.context.actions)
    }

    pub fn attempts(&self, job: JobId) -> Option<Attempts> {
        self.jobs.get(&job).map(|job| job.attempt_counts)
    }

    /// The slots of all workers that have a link.
    pub fn slots(&self) -> u32 {
        let registry = &self.context.registry;
        registry.attached().fold(0, |sum, worker| sum.saturating_add(registry.get(worker).capacity.cores))
    }

    pub fn is_complete(&self, job: JobId) -> bool {
        self.jobs.get(&job).is_some_and(ScheduledJob::is_complete)
    }

    pub fn is_running(&self, attempt: AttemptId) -> bool {
        self.jobs.get(&attempt.job).is_some_and(|job| job.attempts.contains_key(&attempt))
    }

    pub fn runs_on(&self, job: JobId, worker: WorkerId) -> bool {
        self.jobs.get(&job).is_some_and(|job| job.attempts.values().any(|attempt| attempt.worker == worker))
    }

    fn with_job(&mut self, id: JobId, act: impl FnOnce(&mut ScheduledJob, &mut SchedulerContext)) {
        if let Some(job) = self.jobs.get_mut(&id) {
            act(job, &mut self.context);
        }
    }

    fn begin_once_loaded(&mut self, mut job: ScheduledJob) {
        if job.maps_to_load > 0 {
            return drop(self.coming.insert(job.id, job));
        }
        job.preemption = match self.jobs.get_mut(&job.id) {
            Some(earlier) => std::mem::take(&mut earlier.preemption),
            None => job.first_preemption_record(&self.context),
        };
        self.stop(job.id);
        for worker in Vec::from_iter(self.context.registry.attached()) {
            job.join(&mut self.context, worker, &[]);
        }
        self.jobs.insert(job.id, job);
        self.update_top_priorities();
    }

    fn stop(&mut self, job: JobId) {
        self.coming.remove(&job);
        if let Some(mut job) = self.jobs.remove(&job) {
            job.kill_all(&mut self.context);
            job.pass_on_favour(&mut self.context);
            self.update_top_priorities();
        }
    }

    fn join(&mut self, worker: WorkerId, mut registration: WorkerRegistration) {
        for job in self.jobs.values_mut() {
            let own: Vec<_> = registration.running.extract_if(.., |(id, _)| id.job == job.id).collect();
            job.join(&mut self.context, worker, &own);
        }
        self.context
            .actions
            .extend(registration.running.into_iter().map(|(attempt, _)| SchedulerAction::Kill { worker, attempt }));
    }

    /// Every way in which a worker can be lost ends here.
    fn lose(&mut self, worker: WorkerId) {
        if self.context.registry.mark_dead(worker) {
            self.context.actions.push(SchedulerAction::Disconnect(worker));
        }
        self.jobs.values_mut().for_each(|job| job.lose_worker(&mut self.context, worker));
    }

    fn update(&mut self, worker: WorkerId, update: WorkerUpdate) {
        match update {
            WorkerUpdate::FinishedAttempts { job, description_serial, successes } => {
                self.with_job(job, |job, context| {
                    job.recover_finished_attempts(context, worker, description_serial, successes)
                });
            }
            WorkerUpdate::Shuffled { attempt, bytes } => {
                self.with_job(attempt.job, |job, context| job.shuffled(context, worker, attempt, bytes));
            }
            WorkerUpdate::Ended { attempt, outcome, log } => {
                let ran = Duration::try_from_secs_f64(log.seconds).unwrap_or_default();
                self.with_job(attempt.job, |job, context| job.ended(context, worker, attempt, outcome, ran));
            }
            WorkerUpdate::OutputLost { job, name } => {
                self.with_job(job, |job, context| job.lose_named(context, worker, name))
            }
            WorkerUpdate::FetchFailure { attempt, holder } => {
                self.with_job(attempt.job, |job, context| job.fetch_failed(context, worker, attempt, WorkerId(holder)));
            }
            WorkerUpdate::Stopping => self.handle_clean_stop(worker),
        }
    }

    fn tick(&mut self) {
        let now = self.context.now;
        for worker in self.context.registry.overdue(now, self.context.dead_after) {
            self.lose(worker);
        }
        let no_workers_since = self.context.registry.empty_since();
        for job in self.jobs.values_mut() {
            if job.policy.deadline.is_some_and(|deadline| now >= deadline) {
                job.fatal_error.get_or_insert(JobFailureCause::TimedOut);
            } else if no_workers_since.is_some_and(|since| now >= since.max(job.began) + NO_WORKERS_FOR) {
                job.fatal_error.get_or_insert(JobFailureCause::NoWorkers);
            }
            job.vacate(&mut self.context);
            job.check_fit(&self.context);
        }
        // Fresh work goes first: backup tasks get only the slots that nothing else wants.
        self.context.has_new_work = true;
        self.context.reserved.clear();
        self.context.reserved_gpus.clear();
        self.report_ended_jobs();
        self.dispatch(None);
        self.jobs.values_mut().for_each(|job| job.start_backup_tasks(&mut self.context));
        self.preempt();
    }

    /// Drops the jobs that have a fatal error, and reports them and the complete ones.
    fn report_ended_jobs(&mut self) {
        let jobs_before = self.jobs.len();
        for (_, mut job) in self.jobs.extract_if(.., |_, job| job.fatal_error.is_some()) {
            job.kill_all(&mut self.context);
            let fail = |fatal_error| SchedulerAction::Fail { job: job.id, fatal_error, attempts: job.attempt_counts };
            self.context.actions.extend(job.fatal_error.take().map(fail));
        }
        if self.jobs.len() < jobs_before {
            self.update_top_priorities();
        }
        for job in self.jobs.values_mut() {
            let complete = job.is_complete();
            if complete && !job.announced {
                job.kill_all(&mut self.context);
                self.context.actions.push(SchedulerAction::Complete(job.id));
            }
            job.announced = complete;
        }
    }
}
