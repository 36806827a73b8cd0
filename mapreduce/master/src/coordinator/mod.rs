//! Acts for the scheduler: feeds it the job table and the workers' news, and turns its actions into orders and
//! log entries. A cluster's leader runs one for its term, and `--local` runs one for its job.

pub mod backend;
mod failure_message;
mod pending_decisions;
mod phase_loader;
mod worker_ids;

use std::collections::btree_map::Entry::Occupied;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::ready;
use std::net::SocketAddr;
use std::time::Duration;

use chunkmill_dfs::Settings;
use chunkmill_mapreduce_protocol::link::{
    AttemptOutcome, AttemptProgress, WorkerCommand, WorkerRegistration, WorkerUpdate,
};
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport};
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::{JobId, TaskId, TaskKind};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{AttemptCommit, JobAnswer, JobCommand, JobOutcome, JobPhase, JobRecord};
use chunkmill_state::TooLarge;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::yield_now;

use self::backend::{CoordinatorBackend, LogError};
use self::pending_decisions::{Decisions, awaits_tasks};
use self::phase_loader::Preparation;
use self::worker_ids::Directory;
use crate::history::live_progress::Live;
use crate::history::timeline::TimelineEvent;
use crate::plan::task_inputs::TaskInputs;
pub use crate::schedule::LinkId;
use crate::schedule::{Action, Circumstances, Event, Scheduler, WorkerId};

const TICK: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub enum CoordinatorInput {
    Linked {
        link: LinkId,
        node: String,
        rack: String,
        address: Option<SocketAddr>,
        registration: WorkerRegistration,
        commands: CommandSender,
    },
    WorkerUpdate {
        link: LinkId,
        update: WorkerUpdate,
    },
    Unlinked(LinkId),
    Dead(String),
    Progress(Vec<AttemptProgress>),
    /// Asks for a job's report with its running attempts counted in, and for those attempts.
    Ask {
        job: JobId,
        reply: oneshot::Sender<(JobReport, Vec<JsonEncoded<AttemptLog>>)>,
    },
}

/// It needs no bound of its own: the scheduler gives a worker no more than its slots and the jobs' tasks call for.
pub type CommandSender = mpsc::UnboundedSender<WorkerCommand>;

pub struct Coordinator<S> {
    backend: S,
    scheduler: Scheduler,
    /// As the scheduler was last told.
    circumstances: Circumstances,
    /// As the site was last told.
    released: BTreeSet<WorkerId>,
    directory: Directory,
    links: HashMap<WorkerId, (LinkId, CommandSender)>,
    linked: HashMap<u64, WorkerId>,
    layouts: BTreeMap<JobId, TaskInputs>,
    preparing: BTreeMap<JobId, Preparation>,
    live: Live,
    decisions: Decisions,
    pending: FuturesOrdered<Entry>,
    /// How many of those are winners, for each job that has any.
    pending_winners: BTreeMap<JobId, usize>,
}

/// An entry on its way into the log.
type Entry = BoxFuture<'static, (JobId, Awaited, Result<JobAnswer, LogError>)>;

#[derive(Clone, Copy)]
enum Awaited {
    Winner(TaskId),
    Decision,
    End,
}

impl<S: CoordinatorBackend> Coordinator<S> {
    pub fn new(backend: S) -> Self {
        // Half the range, so that counting up never wraps.
        let scheduler = Scheduler::new(backend.now(), backend.settings().dead_after, backend.random() >> 1);
        Self {
            backend,
            scheduler,
            circumstances: Circumstances::default(),
            released: BTreeSet::new(),
            directory: Directory::default(),
            links: HashMap::new(),
            linked: HashMap::new(),
            layouts: BTreeMap::new(),
            preparing: BTreeMap::new(),
            live: Live::default(),
            decisions: Decisions::default(),
            pending: FuturesOrdered::new(),
            pending_winners: BTreeMap::new(),
        }
    }

    /// Runs until it is dropped or its inputs end. `applied` changes whenever the job table may have.
    pub async fn run(
        mut self,
        mut inputs: mpsc::Receiver<CoordinatorInput>,
        mut applied: watch::Receiver<u64>,
        resumed: bool,
    ) {
        self.follow_table(resumed);
        // A worker's hello must find every job begun, or its attempts would be taken for strays.
        while self.prepare() {
            yield_now().await;
        }
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                input = inputs.recv() => match input {
                    Some(input) => self.take(input),
                    None => return,
                },
                Ok(()) = applied.changed() => self.follow_table(false),
                true = self.hear_log() => {}
                () = ready(()), if !self.preparing.is_empty() => {
                    self.prepare();
                    yield_now().await;
                }
                _ = ticks.tick(), if !self.layouts.is_empty() => self.tick(),
            }
        }
    }

    pub fn tick(&mut self) {
        self.tell(Event::Tick);
        self.release();
    }

    pub fn take(&mut self, input: CoordinatorInput) {
        match input {
            CoordinatorInput::Linked { link, node, rack, address, registration, commands } => {
                let host = self.directory.host(&node, &rack);
                self.linked.insert(link.0, host.worker);
                self.links.insert(host.worker, (link, commands));
                self.send(host.worker, WorkerCommand::KeepOnly(self.layouts.keys().copied().collect()));
                self.tell(Event::Joined { host, link, address, registration });
            }
            CoordinatorInput::WorkerUpdate { link, update } => {
                let Some(&worker) = self.linked.get(&link.0) else { return };
                match update {
                    WorkerUpdate::Ended { attempt, ref outcome, ref log } => {
                        self.live.forget(attempt);
                        self.backend.remember(attempt, log);
                        self.backend.note(attempt.job, TimelineEvent::Ended { attempt, outcome });
                    }
                    WorkerUpdate::Shuffled { attempt, bytes } => {
                        self.backend.note(attempt.job, TimelineEvent::Shuffled { attempt, bytes });
                    }
                    _ => {}
                }
                self.tell(Event::WorkerUpdate { worker, link, update });
            }
            CoordinatorInput::Unlinked(link) => {
                let Some(worker) = self.linked.remove(&link.0) else { return };
                self.links.retain(|_, (current, _)| *current != link);
                self.tell(Event::Detached { worker, link });
            }
            CoordinatorInput::Dead(node) => {
                let worker = self.directory.worker(&node);
                self.tell(Event::Dead(worker));
            }
            CoordinatorInput::Progress(news) => {
                for progress in news.into_iter().filter(|progress| self.scheduler.is_running(progress.attempt)) {
                    let AttemptProgress { attempt, ref counters, .. } = progress;
                    self.backend.note(attempt.job, TimelineEvent::Counted { attempt, counters });
                    self.live.note(progress);
                }
            }
            CoordinatorInput::Ask { job, reply } => {
                if let Some(report) = self.report(job) {
                    let _asker_gone = reply.send((report, self.live.logs(job)));
                }
            }
        }
    }

    fn report(&self, job: JobId) -> Option<JobReport> {
        let uptime_ms = self.backend.uptime_ms();
        self.backend.peek(|table| {
            let record = table.get(job)?;
            let mut report = JobReport::of(record, uptime_ms);
            if record.summary.is_none() {
                report.attempts = self.scheduler.attempts(job).unwrap_or(report.attempts);
                self.live.count_into(&mut report, record);
            }
            Some(report)
        })
    }

    /// Acts on the log's next answer or the next decision, if one is awaited. Cancelling it loses nothing.
    pub async fn hear_log(&mut self) -> bool {
        tokio::select! {
            biased;
            Some((job, awaited, answer)) = self.pending.next() => self.hear(job, awaited, answer),
            Some(job) = self.decisions.planned() => self.log_decision(job),
            else => return false,
        }
        true
    }

    fn hear(&mut self, job: JobId, awaited: Awaited, answer: Result<JobAnswer, LogError>) {
        match (awaited, answer) {
            (Awaited::Winner(task), Ok(JobAnswer::Rejected)) => self.tell(Event::Rejected { job, task }),
            (Awaited::Winner(task), Err(LogError::TooLarge)) => {
                let error = format!("cannot log the result of {task}: {}", TooLarge);
                let outcome = JobOutcome::Failed { error, task: Some(task) };
                self.log(job, Awaited::End, JobCommand::End { job, outcome, attempts: None });
            }
            (Awaited::Decision, Ok(JobAnswer::Done)) => self.log_decision(job),
            (Awaited::Decision, Err(LogError::TooLarge)) => {
                let outcome = JobOutcome::failure(format!("cannot log the job's next step: {}", TooLarge));
                self.log(job, Awaited::Decision, JobCommand::End { job, outcome, attempts: None });
            }
            (Awaited::Decision, _) => {
                self.decisions.abandon(job);
                self.log_decision(job);
            }
            (_, Err(LogError::NotLeader)) => self.begin_again(job),
            _ => {}
        }
        if let (Awaited::Winner(_), Occupied(mut count)) = (awaited, self.pending_winners.entry(job)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                self.publish(job);
            }
        }
    }

    /// Has a job published, if the scheduler has finished it and the log has answered for all its winners.
    fn publish(&mut self, job: JobId) {
        // If a winner was rejected, the scheduler is making up for that. Beginning again would bring the same winner
        // back among the offers, without end.
        let has_maps = self.layouts.get(&job).is_some_and(|layout| layout.kind == TaskKind::Map);
        if !has_maps || self.pending_winners.contains_key(&job) || !self.scheduler.is_complete(job) {
            return;
        }
        if self.backend.peek(|table| table.get(job).is_some_and(JobRecord::is_complete)) {
            self.decide(job);
        } else {
            self.begin_again(job);
        }
    }

    /// The scheduler ran ahead of a log that did not follow. The log is right.
    fn begin_again(&mut self, job: JobId) {
        self.begin(job, true);
        while self.prepare() {}
    }

    fn decide(&mut self, job: JobId) {
        let attempts = self.scheduler.attempts(job).unwrap_or_default();
        if !self.decisions.is_under_way(job)
            && self.decisions.begin(&self.backend, job, attempts)
            && let Some(entry) = self.decisions.next_entry(job)
        {
            self.log(job, Awaited::Decision, entry);
        }
    }

    fn log_decision(&mut self, job: JobId) {
        match self.decisions.next_entry(job) {
            Some(entry) => self.log(job, Awaited::Decision, entry),
            // The job may have come to its next step meanwhile.
            None => {
                self.follow_table(false);
                self.publish(job);
            }
        }
    }

    /// Stops the jobs that have ended, has tasks listed for those that lack them, and begins those that have new ones.
    pub fn follow_table(&mut self, resumed: bool) {
        let stage = |job: &JobRecord| (job.id, (!awaits_tasks(job)).then(|| job.phase()));
        let stages: BTreeMap<_, _> = self.backend.peek(|table| table.running().map(stage).collect());
        let known = self.layouts.keys().chain(self.preparing.keys());
        for job in BTreeSet::from_iter(known.copied().filter(|job| !stages.contains_key(job))) {
            // The slots that this frees may go to another ended job, which needs its layout until its own turn.
            self.tell(Event::Stop(job));
            self.backend.note(job, TimelineEvent::Closed);
            self.backend.discard((self.layouts.remove(&job), self.preparing.remove(&job)));
            self.links.keys().for_each(|&worker| self.send(worker, WorkerCommand::Close(job)));
        }
        self.follow_circumstances();
        for (job, stage) in stages {
            let latest = self.preparing.get(&job).map(|next| &next.layout).or(self.layouts.get(&job));
            match stage {
                None => self.decide(job),
                Some(_) if stage == latest.map(|layout| JobPhase::Running(layout.kind)) => {}
                Some(_) => self.begin(job, resumed),
            }
        }
        self.release();
    }

    fn follow_circumstances(&mut self) {
        let Settings { dead_after, drain_grace, .. } = self.backend.settings();
        let departures = self.backend.departures().into_iter();
        let departures = departures.map(|(node, departure)| (self.directory.worker(&node), departure)).collect();
        let circumstances = Circumstances { dead_after, drain_grace, departures };
        if self.circumstances != circumstances {
            self.circumstances = circumstances.clone();
            self.tell(Event::Circumstances(circumstances));
        }
    }

    fn release(&mut self) {
        let released = self.scheduler.released();
        if self.released != released {
            self.backend.release(released.iter().map(|&worker| self.directory.name(worker).to_owned()).collect());
            self.released = released;
        }
    }

    fn begin(&mut self, job: JobId, resumed: bool) {
        let has_tasks = |record: &&JobRecord| record.summary.is_none() && !awaits_tasks(record);
        let Some(record) = self.backend.peek(|table| table.get(job).filter(has_tasks).cloned()) else { return };
        let (JobPhase::Running(kind) | JobPhase::Listing(kind)) = record.phase();
        let spec = JobSpec::of(&record).expect("this release has read it, to list the tasks");
        self.preparing.remove(&job);
        self.take_step(Preparation::new(&self.backend, record, spec, kind, resumed));
    }

    /// Takes one more step with a phase that is too large to begin at once. Returns whether there was one.
    pub fn prepare(&mut self) -> bool {
        self.preparing.pop_first().map(|(_, preparation)| self.take_step(preparation)).is_some()
    }

    fn take_step(&mut self, mut preparation: Preparation) {
        let (job, event) = (preparation.record.id, preparation.step(&self.backend, &mut self.directory));
        if preparation.is_done() {
            let Preparation { record, layout, resumed, .. } = preparation;
            self.backend.discard(self.layouts.insert(job, layout));
            self.backend.note(job, TimelineEvent::Began { submitted_ms: record.submitted_ms, resumed });
        } else {
            self.preparing.insert(job, preparation);
        }
        self.tell(event);
    }

    fn tell(&mut self, event: Event) {
        let mut complete = Vec::new();
        for action in self.scheduler.handle(self.backend.now(), event) {
            self.timeline(&action);
            complete.extend(if let Action::Complete(job) = action { Some(job) } else { None });
            self.act(action);
        }
        // This may tell the scheduler more, so it comes after all that the scheduler has asked for.
        complete.into_iter().for_each(|job| self.publish(job));
    }

    fn timeline(&self, action: &Action) {
        let (job, event) = match *action {
            Action::Start { worker, attempt, .. } => {
                (attempt.job, TimelineEvent::Started { attempt, node: self.directory.name(worker) })
            }
            Action::Adopted { worker, attempt } => {
                (attempt.job, TimelineEvent::Adopted { attempt, node: self.directory.name(worker) })
            }
            Action::GrantSlot { attempt, .. } => (attempt.job, TimelineEvent::SlotGranted(attempt)),
            Action::Kill { attempt, .. } => {
                (attempt.job, TimelineEvent::Ended { attempt, outcome: &AttemptOutcome::Killed })
            }
            Action::Lost { job, worker, ref attempts, outputs } => {
                (job, TimelineEvent::WorkerLost { node: self.directory.name(worker), attempts, outputs })
            }
            _ => return,
        };
        self.backend.note(job, event);
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Open { worker, job } => {
                self.send(worker, WorkerCommand::Open(self.layouts[&job].description.clone()))
            }
            Action::Start { worker, attempt, number } => {
                let task_input = self.layouts[&attempt.job].task_input(attempt.task);
                self.send(worker, WorkerCommand::Start { attempt, number, task_input });
            }
            Action::GrantSlot { worker, attempt } => self.send(worker, WorkerCommand::GrantSlot(attempt)),
            Action::Kill { worker, attempt } => {
                self.live.forget(attempt);
                self.send(worker, WorkerCommand::Kill(attempt));
            }
            Action::OutputLocations { worker, job, locations } => {
                self.send(worker, WorkerCommand::OutputLocations { job, locations })
            }
            Action::Adopted { .. } | Action::Complete(_) => {}
            Action::Lost { attempts, .. } => attempts.into_iter().for_each(|attempt| self.live.forget(attempt)),
            Action::Dismiss(worker) => drop(self.links.remove(&worker)),
            Action::Won { job, task, worker, distance, success } => {
                let commit = Box::new(AttemptCommit {
                    task,
                    node: self.directory.name(worker).to_owned(),
                    distance,
                    success: *success,
                });
                let attempts = self.scheduler.attempts(job).unwrap_or_default();
                *self.pending_winners.entry(job).or_default() += 1;
                self.log(job, Awaited::Winner(task), JobCommand::CommitAttempt { job, commit, attempts });
            }
            Action::Fail { job, fatal_error, attempts } => {
                let options = &self.layouts[&job].description.spec.options;
                let outcome =
                    failure_message::explain(fatal_error, options, &self.directory, self.backend.trash_bytes());
                self.log(job, Awaited::End, JobCommand::End { job, outcome, attempts: Some(attempts) });
            }
        }
    }

    /// An order for a worker with no link is dropped: its next hello shows what it missed.
    fn send(&self, worker: WorkerId, command: WorkerCommand) {
        if let Some((_, commands)) = self.links.get(&worker) {
            let _link_broken = commands.send(command);
        }
    }

    fn log(&mut self, job: JobId, awaited: Awaited, command: JobCommand) {
        self.pending.push_back(self.backend.log(command).map(move |answer| (job, awaited, answer)).boxed());
    }
}
