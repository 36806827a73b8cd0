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
use chunkmill_mapreduce_protocol::link::{End, Hello, Notice, Order, Progress};
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport};
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::{JobId, Kind, TaskId};
use chunkmill_mapreduce_state::portable::Portable;
use chunkmill_mapreduce_state::{Ending, JobAnswer, JobCommand, JobRecord, Stage, Win};
use chunkmill_state::TooLarge;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::yield_now;

use self::backend::{Site, Unlogged};
use self::pending_decisions::{Decisions, awaits_tasks};
use self::phase_loader::Preparation;
use self::worker_ids::Directory;
use crate::history::live_progress::Live;
use crate::history::timeline::Happening;
use crate::plan::task_inputs::Layout;
pub use crate::schedule::LinkId;
use crate::schedule::{Action, Circumstances, Event, Scheduler, WorkerId};

const TICK: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub enum Input {
    Linked {
        link: LinkId,
        node: String,
        rack: String,
        address: Option<SocketAddr>,
        hello: Hello,
        orders: Orders,
    },
    Notice {
        link: LinkId,
        notice: Notice,
    },
    Unlinked(LinkId),
    Dead(String),
    Progress(Vec<Progress>),
    /// Asks for a job's report with its running attempts counted in, and for those attempts.
    Ask {
        job: JobId,
        reply: oneshot::Sender<(JobReport, Vec<Portable<AttemptLog>>)>,
    },
}

/// It needs no bound of its own: the scheduler gives a worker no more than its slots and the jobs' tasks call for.
pub type Orders = mpsc::UnboundedSender<Order>;

pub struct Coordinator<S> {
    site: S,
    scheduler: Scheduler,
    /// As the scheduler was last told.
    circumstances: Circumstances,
    /// As the site was last told.
    released: BTreeSet<WorkerId>,
    directory: Directory,
    links: HashMap<WorkerId, (LinkId, Orders)>,
    linked: HashMap<u64, WorkerId>,
    layouts: BTreeMap<JobId, Layout>,
    preparing: BTreeMap<JobId, Preparation>,
    live: Live,
    decisions: Decisions,
    pending: FuturesOrdered<Entry>,
    /// How many of those are winners, for each job that has any.
    pending_winners: BTreeMap<JobId, usize>,
}

/// An entry on its way into the log.
type Entry = BoxFuture<'static, (JobId, Awaited, Result<JobAnswer, Unlogged>)>;

#[derive(Clone, Copy)]
enum Awaited {
    Winner(TaskId),
    Decision,
    End,
}

impl<S: Site> Coordinator<S> {
    pub fn new(site: S) -> Self {
        // Half the range, so that counting up never wraps.
        let scheduler = Scheduler::new(site.now(), site.settings().dead_after, site.random() >> 1);
        Self {
            site,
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
    pub async fn run(mut self, mut inputs: mpsc::Receiver<Input>, mut applied: watch::Receiver<u64>, resumed: bool) {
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

    pub fn take(&mut self, input: Input) {
        match input {
            Input::Linked { link, node, rack, address, hello, orders } => {
                let host = self.directory.host(&node, &rack);
                self.linked.insert(link.0, host.worker);
                self.links.insert(host.worker, (link, orders));
                self.order(host.worker, Order::KeepOnly(self.layouts.keys().copied().collect()));
                self.tell(Event::Joined { host, link, address, hello });
            }
            Input::Notice { link, notice } => {
                let Some(&worker) = self.linked.get(&link.0) else { return };
                match notice {
                    Notice::Ended { attempt, ref end, ref log } => {
                        self.live.forget(attempt);
                        self.site.remember(attempt, log);
                        self.site.note(attempt.job, Happening::Ended { attempt, end });
                    }
                    Notice::Shuffled { attempt, bytes } => {
                        self.site.note(attempt.job, Happening::Shuffled { attempt, bytes });
                    }
                    _ => {}
                }
                self.tell(Event::Notice { worker, link, notice });
            }
            Input::Unlinked(link) => {
                let Some(worker) = self.linked.remove(&link.0) else { return };
                self.links.retain(|_, (current, _)| *current != link);
                self.tell(Event::Detached { worker, link });
            }
            Input::Dead(node) => {
                let worker = self.directory.worker(&node);
                self.tell(Event::Dead(worker));
            }
            Input::Progress(news) => {
                for progress in news.into_iter().filter(|progress| self.scheduler.is_running(progress.attempt)) {
                    let Progress { attempt, ref counters, .. } = progress;
                    self.site.note(attempt.job, Happening::Counted { attempt, counters });
                    self.live.note(progress);
                }
            }
            Input::Ask { job, reply } => {
                if let Some(report) = self.report(job) {
                    let _asker_gone = reply.send((report, self.live.logs(job)));
                }
            }
        }
    }

    fn report(&self, job: JobId) -> Option<JobReport> {
        let uptime_ms = self.site.uptime_ms();
        self.site.peek(|table| {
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

    fn hear(&mut self, job: JobId, awaited: Awaited, answer: Result<JobAnswer, Unlogged>) {
        match (awaited, answer) {
            (Awaited::Winner(task), Ok(JobAnswer::Rejected)) => self.tell(Event::Rejected { job, task }),
            (Awaited::Winner(task), Err(Unlogged::TooLarge)) => {
                let error = format!("cannot log the result of {task}: {}", TooLarge);
                let ending = Ending::Failed { error, task: Some(task) };
                self.log(job, Awaited::End, JobCommand::End { job, ending, attempts: None });
            }
            (Awaited::Decision, Ok(JobAnswer::Done)) => self.log_decision(job),
            (Awaited::Decision, Err(Unlogged::TooLarge)) => {
                let ending = Ending::failure(format!("cannot log the job's next step: {}", TooLarge));
                self.log(job, Awaited::Decision, JobCommand::End { job, ending, attempts: None });
            }
            (Awaited::Decision, _) => {
                self.decisions.abandon(job);
                self.log_decision(job);
            }
            (_, Err(Unlogged::Deposed)) => self.begin_again(job),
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
        let has_maps = self.layouts.get(&job).is_some_and(|layout| layout.kind == Kind::Map);
        if !has_maps || self.pending_winners.contains_key(&job) || !self.scheduler.is_complete(job) {
            return;
        }
        if self.site.peek(|table| table.get(job).is_some_and(JobRecord::is_complete)) {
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
            && self.decisions.begin(&self.site, job, attempts)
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
        let stage = |job: &JobRecord| (job.id, (!awaits_tasks(job)).then(|| job.stage()));
        let stages: BTreeMap<_, _> = self.site.peek(|table| table.running().map(stage).collect());
        let known = self.layouts.keys().chain(self.preparing.keys());
        for job in BTreeSet::from_iter(known.copied().filter(|job| !stages.contains_key(job))) {
            // The slots that this frees may go to another ended job, which needs its layout until its own turn.
            self.tell(Event::Stop(job));
            self.site.note(job, Happening::Closed);
            self.site.discard((self.layouts.remove(&job), self.preparing.remove(&job)));
            self.links.keys().for_each(|&worker| self.order(worker, Order::Close(job)));
        }
        self.follow_circumstances();
        for (job, stage) in stages {
            let latest = self.preparing.get(&job).map(|next| &next.layout).or(self.layouts.get(&job));
            match stage {
                None => self.decide(job),
                Some(_) if stage == latest.map(|layout| Stage::Running(layout.kind)) => {}
                Some(_) => self.begin(job, resumed),
            }
        }
        self.release();
    }

    fn follow_circumstances(&mut self) {
        let Settings { dead_after, drain_grace, .. } = self.site.settings();
        let departures = self.site.departures().into_iter();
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
            self.site.release(released.iter().map(|&worker| self.directory.name(worker).to_owned()).collect());
            self.released = released;
        }
    }

    fn begin(&mut self, job: JobId, resumed: bool) {
        let has_tasks = |record: &&JobRecord| record.summary.is_none() && !awaits_tasks(record);
        let Some(record) = self.site.peek(|table| table.get(job).filter(has_tasks).cloned()) else { return };
        let (Stage::Running(kind) | Stage::Listing(kind)) = record.stage();
        let spec = JobSpec::of(&record).expect("this release has read it, to list the tasks");
        self.preparing.remove(&job);
        self.take_step(Preparation::new(&self.site, record, spec, kind, resumed));
    }

    /// Takes one more step with a phase that is too large to begin at once. Returns whether there was one.
    pub fn prepare(&mut self) -> bool {
        self.preparing.pop_first().map(|(_, preparation)| self.take_step(preparation)).is_some()
    }

    fn take_step(&mut self, mut preparation: Preparation) {
        let (job, event) = (preparation.record.id, preparation.step(&self.site, &mut self.directory));
        if preparation.is_done() {
            let Preparation { record, layout, resumed, .. } = preparation;
            self.site.discard(self.layouts.insert(job, layout));
            self.site.note(job, Happening::Began { submitted_ms: record.submitted_ms, resumed });
        } else {
            self.preparing.insert(job, preparation);
        }
        self.tell(event);
    }

    fn tell(&mut self, event: Event) {
        let mut complete = Vec::new();
        for action in self.scheduler.handle(self.site.now(), event) {
            self.chronicle(&action);
            complete.extend(if let Action::Complete(job) = action { Some(job) } else { None });
            self.act(action);
        }
        // This may tell the scheduler more, so it comes after all that the scheduler has asked for.
        complete.into_iter().for_each(|job| self.publish(job));
    }

    fn chronicle(&self, action: &Action) {
        let (job, happening) = match *action {
            Action::Start { worker, attempt, .. } => {
                (attempt.job, Happening::Started { attempt, node: self.directory.name(worker) })
            }
            Action::Adopted { worker, attempt } => {
                (attempt.job, Happening::Adopted { attempt, node: self.directory.name(worker) })
            }
            Action::Proceed { attempt, .. } => (attempt.job, Happening::Proceeded(attempt)),
            Action::Kill { attempt, .. } => (attempt.job, Happening::Ended { attempt, end: &End::Killed }),
            Action::Lost { job, worker, ref attempts, outputs } => {
                (job, Happening::WorkerLost { node: self.directory.name(worker), attempts, outputs })
            }
            _ => return,
        };
        self.site.note(job, happening);
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Open { worker, job } => self.order(worker, Order::Open(self.layouts[&job].brief.clone())),
            Action::Start { worker, attempt, number } => {
                let duty = self.layouts[&attempt.job].duty(attempt.task);
                self.order(worker, Order::Start { attempt, number, duty });
            }
            Action::Proceed { worker, attempt } => self.order(worker, Order::Proceed(attempt)),
            Action::Kill { worker, attempt } => {
                self.live.forget(attempt);
                self.order(worker, Order::Kill(attempt));
            }
            Action::Places { worker, job, places } => self.order(worker, Order::Places { job, places }),
            Action::Adopted { .. } | Action::Complete(_) => {}
            Action::Lost { attempts, .. } => attempts.into_iter().for_each(|attempt| self.live.forget(attempt)),
            Action::Dismiss(worker) => drop(self.links.remove(&worker)),
            Action::Won { job, task, worker, distance, success } => {
                let win =
                    Box::new(Win { task, node: self.directory.name(worker).to_owned(), distance, success: *success });
                let attempts = self.scheduler.attempts(job).unwrap_or_default();
                *self.pending_winners.entry(job).or_default() += 1;
                self.log(job, Awaited::Winner(task), JobCommand::Win { job, win, attempts });
            }
            Action::Fail { job, doom, attempts } => {
                let options = &self.layouts[&job].brief.spec.options;
                let ending = failure_message::explain(doom, options, &self.directory, self.site.trash_bytes());
                self.log(job, Awaited::End, JobCommand::End { job, ending, attempts: Some(attempts) });
            }
        }
    }

    /// An order for a worker with no link is dropped: its next hello shows what it missed.
    fn order(&self, worker: WorkerId, order: Order) {
        if let Some((_, orders)) = self.links.get(&worker) {
            let _link_broken = orders.send(order);
        }
    }

    fn log(&mut self, job: JobId, awaited: Awaited, command: JobCommand) {
        self.pending.push_back(self.site.log(command).map(move |answer| (job, awaited, answer)).boxed());
    }
}
