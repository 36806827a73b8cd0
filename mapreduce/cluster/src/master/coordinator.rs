//! Acts for the scheduler: feeds it the job table and the workers' news, and turns its actions into orders and
//! log entries. A cluster's leader runs one for its term, and `--local` runs one for its job.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::ready;
use std::net::SocketAddr;
use std::time::Duration;

use chunkmill_dfs::Settings;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::yield_now;

use super::chronicle::Happening;
use super::directory::Directory;
use super::doom;
use super::layout::Layout;
use super::ledger::Win;
use super::live::Live;
use super::preparation::Preparation;
use super::record::JobRecord;
pub use super::scheduler::LinkId;
use super::scheduler::{Action, Circumstances, Event, Scheduler, WorkerId};
use super::site::Site;
use super::table::{Ending, JobAnswer, JobCommand};
use crate::ids::{JobId, Kind, TaskId};
use crate::link::{End, Hello, Notice, Order, Progress};
use crate::portable::Portable;
use crate::report::{AttemptLog, JobReport};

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
    pending: FuturesOrdered<Entry>,
}

/// An entry on its way into the log. It yields the job, the task if it is a winner, and the answer.
type Entry = BoxFuture<'static, (JobId, Option<TaskId>, Option<JobAnswer>)>;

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
            pending: FuturesOrdered::new(),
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
        let now_ms = self.site.now_ms();
        self.site.peek(|table| {
            let record = table.get(job)?;
            let mut report = record.report(now_ms);
            if record.ending.is_none() {
                report.attempts = self.scheduler.attempts(job).unwrap_or(report.attempts);
                self.live.count_into(&mut report, record);
            }
            Some(report)
        })
    }

    /// Acts on the log's next answer, if one is awaited. Cancelling it loses nothing.
    pub async fn hear_log(&mut self) -> bool {
        let Some((job, task, answer)) = self.pending.next().await else { return false };
        match (answer, task) {
            (Some(JobAnswer::Rejected), Some(task)) => self.tell(Event::Rejected { job, task }),
            (Some(JobAnswer::Refused(error)), Some(task)) => {
                let ending =
                    Ending::Failed { error: format!("cannot log the result of {task}: {error}"), task: Some(task) };
                self.log(job, None, JobCommand::End { job, ending, attempts: None });
            }
            // A rejected winner came before it, and the scheduler is making up for that. Beginning again would bring
            // the same winner back among the offers, without end.
            (Some(JobAnswer::Rejected), None) if !self.scheduler.is_complete(job) => {}
            // The scheduler ran ahead of a log that did not follow. The log is right.
            (Some(JobAnswer::Rejected) | None, _) => {
                self.begin(job, true);
                while self.prepare() {}
            }
            (Some(_), _) => {}
        }
        true
    }

    /// Stops the jobs that have ended, and begins those that are new or have come to their next phase.
    pub fn follow_table(&mut self, resumed: bool) {
        let kinds: BTreeMap<_, _> = self.site.peek(|table| table.running().map(|job| (job.id, job.phase())).collect());
        let known = self.layouts.keys().chain(self.preparing.keys());
        for job in BTreeSet::from_iter(known.copied().filter(|job| !kinds.contains_key(job))) {
            // The slots that this frees may go to another ended job, which needs its layout until its own turn.
            self.tell(Event::Stop(job));
            self.site.note(job, Happening::Closed);
            self.layouts.remove(&job);
            self.preparing.remove(&job);
            self.links.keys().for_each(|&worker| self.order(worker, Order::Close(job)));
        }
        self.follow_circumstances();
        for (job, kind) in kinds {
            let latest = self.preparing.get(&job).map(|next| &next.layout).or(self.layouts.get(&job));
            if latest.map(|layout| layout.kind) != Some(kind) {
                self.begin(job, resumed);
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
        let running = |record: &&JobRecord| record.ending.is_none();
        let Some(record) = self.site.peek(|table| table.get(job).filter(running).cloned()) else { return };
        self.preparing.remove(&job);
        self.take_step(Preparation::new(&self.site, record, resumed));
    }

    /// Takes one more step with a phase that is too large to begin at once. Returns whether there was one.
    pub fn prepare(&mut self) -> bool {
        self.preparing.pop_first().map(|(_, preparation)| self.take_step(preparation)).is_some()
    }

    fn take_step(&mut self, mut preparation: Preparation) {
        let (job, event) = (preparation.record.id, preparation.step(&self.site, &mut self.directory));
        if preparation.is_done() {
            let Preparation { record, layout, resumed, .. } = preparation;
            self.layouts.insert(job, layout);
            self.site.note(job, Happening::Began { submitted_ms: record.submitted_ms, resumed });
        } else {
            self.preparing.insert(job, preparation);
        }
        self.tell(event);
    }

    fn tell(&mut self, event: Event) {
        for action in self.scheduler.handle(self.site.now(), event) {
            self.chronicle(&action);
            self.act(action);
        }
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
            Action::Adopted { .. } => {}
            Action::Lost { attempts, .. } => attempts.into_iter().for_each(|attempt| self.live.forget(attempt)),
            Action::Dismiss(worker) => drop(self.links.remove(&worker)),
            Action::Won { job, task, worker, distance, success } => {
                let win =
                    Box::new(Win { task, node: self.directory.name(worker).to_owned(), distance, success: *success });
                let attempts = self.scheduler.attempts(job).unwrap_or_default();
                self.log(job, Some(task), JobCommand::Win { job, win, attempts });
            }
            // The entry of a plan's last winner moves the job on by itself.
            Action::Complete(job) if self.layouts[&job].kind == Kind::Plan => {}
            Action::Complete(job) => {
                let attempts = self.scheduler.attempts(job).unwrap_or_default();
                self.log(job, None, JobCommand::Publish { job, attempts });
            }
            Action::Fail { job, doom, attempts } => {
                let options = &self.layouts[&job].brief.spec.options;
                let ending = doom::explain(doom, options, &self.directory, self.site.trash_bytes());
                self.log(job, None, JobCommand::End { job, ending, attempts: Some(attempts) });
            }
        }
    }

    /// An order for a worker with no link is dropped: its next hello shows what it missed.
    fn order(&self, worker: WorkerId, order: Order) {
        if let Some((_, orders)) = self.links.get(&worker) {
            let _link_broken = orders.send(order);
        }
    }

    fn log(&mut self, job: JobId, task: Option<TaskId>, command: JobCommand) {
        self.pending.push_back(self.site.log(command).map(move |answer| (job, task, answer)).boxed());
    }
}
