//! The simulated masters: one committed log, its leader, and perhaps deposed leaders that do not know it yet.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use chunkmill_common::replicated::State;
use chunkmill_common::rpc::RequestId;
use chunkmill_dfs::protocol::{Change, Commit, Departure, Outcome, WriteTarget, WrittenChunk};
use chunkmill_dfs::{ChunkId, IfExists, NodeAddress, Place, Settings, master as dfs};
use chunkmill_mapreduce::AttemptLog;
use chunkmill_mapreduce::ids::AttemptId;
use chunkmill_mapreduce::master::coordinator::{Coordinator, Input};
use chunkmill_mapreduce::master::layout::Sources;
use chunkmill_mapreduce::master::machine::{Answer, Cluster, Command};
use chunkmill_mapreduce::master::record::JobRecord;
use chunkmill_mapreduce::master::site::Site;
use chunkmill_mapreduce::master::sources;
use chunkmill_mapreduce::master::table::{JobAnswer, JobCommand, JobTable};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::worker::address_of;
use super::{Checked, DEAD_AFTER_MS, Event, TICK_MS, World};

pub(super) const CHUNK_BYTES: u32 = 1000;

pub(super) struct Masters {
    /// The latest leader's, whose log is the committed one.
    pub desk: Desk,
    pub term: u64,
    /// False from a leader's fall until the next one's election.
    pub has_leader: bool,
    /// By term, with when a deposed one will notice.
    coordinators: BTreeMap<u64, (Coordinator<Desk>, u64)>,
    commit_is_due: bool,
}

/// What one leader's coordinator sees of the world.
#[derive(Clone)]
pub(super) struct Desk(Arc<Mutex<View>>);

pub(super) struct View {
    pub log: State<Cluster>,
    proposed: VecDeque<(JobCommand, oneshot::Sender<JobAnswer>)>,
    origin: Instant,
    /// Shared by all desks.
    now_ms: Arc<Mutex<u64>>,
    rng: fastrand::Rng,
    nodes: usize,
}

impl Desk {
    pub fn view(&self) -> MutexGuard<'_, View> {
        self.0.lock().expect("not poisoned")
    }
}

impl Site for Desk {
    fn peek<R>(&self, look: impl FnOnce(&JobTable) -> R) -> R {
        look(&self.view().log.machine().jobs)
    }

    fn log(&self, command: JobCommand) -> BoxFuture<'static, Option<JobAnswer>> {
        let (reply, answer) = oneshot::channel();
        self.view().proposed.push_back((command, reply));
        answer.map(Result::ok).boxed()
    }

    fn sources(&self, record: &JobRecord) -> Sources {
        sources(self.view().log.machine(), record).expect("a running job's input is pinned")
    }

    fn holders(&self, chunks: &[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>> {
        let nodes = self.view().nodes;
        let holders = |chunk: &ChunkId| {
            let mut rng = fastrand::Rng::with_seed(chunk.to_u128() as u64);
            (0..2).map(|_| Arc::new(address_of(rng.usize(..nodes)))).collect()
        };
        chunks.iter().map(holders).collect()
    }

    fn settings(&self) -> Settings {
        *self.view().log.machine().namespace.settings()
    }

    fn departures(&self) -> BTreeMap<String, Departure> {
        self.view().log.machine().namespace.departures().clone()
    }

    fn trash_bytes(&self) -> Option<u64> {
        None
    }

    fn remember(&self, _: AttemptId, _: &AttemptLog) {}

    fn now(&self) -> Instant {
        let since = Duration::from_millis(self.now_ms());
        self.view().origin + since
    }

    fn now_ms(&self) -> u64 {
        *self.view().now_ms.lock().expect("not poisoned")
    }

    fn random(&self) -> u64 {
        self.view().rng.u64(..)
    }
}

impl Masters {
    pub fn new(rng: &mut fastrand::Rng, origin: Instant, nodes: usize) -> Self {
        let settings = Settings::parse([&format!("dead-after={DEAD_AFTER_MS}ms"), "drain-grace=500ms"])
            .expect("the setting is sound");
        let mut log = State::<Cluster>::default();
        log.begin_era(0, rng.u64(..));
        let command = dfs::Command::Change { caller: "admin".into(), change: Change::SetSettings(settings) };
        log.apply(0, 0, None, Command::Dfs(command)).expect("it has no request id");
        let view = View { log, proposed: VecDeque::new(), origin, now_ms: Arc::default(), rng: rng.fork(), nodes };
        let desk = Desk(Arc::new(Mutex::new(view)));
        Self { desk, term: 0, has_leader: false, coordinators: BTreeMap::new(), commit_is_due: false }
    }

    /// The terms whose leaders still take links.
    pub fn terms(&self) -> Vec<u64> {
        self.coordinators.keys().copied().collect()
    }
}

impl World {
    pub(super) fn apply(&mut self, id: Option<RequestId>, command: Command) -> Answer {
        self.oracle.log_changed = true;
        self.masters.desk.view().log.apply(self.now_ms, 0, id, command).expect("no request is that old")
    }

    pub(super) fn apply_to_files(&mut self, command: dfs::Command) -> dfs::Answer {
        let Answer::Dfs(answer) = self.apply(None, Command::Dfs(command)) else { panic!("the answer is a job's") };
        answer
    }

    /// The stamp stands for the file's content. Returns whether the file was taken.
    pub(super) fn write_file(&mut self, place: Place, chunks: u32, stamp: u128) -> bool {
        let target = WriteTarget { place, if_exists: IfExists::Refuse, replicas: None };
        let open = dfs::Command::OpenWrite { caller: "user".into(), target: target.clone() };
        let Ok(Outcome::Write(write)) = self.apply_to_files(open) else { return false };
        let chunk = |number| WrittenChunk { number, length: CHUNK_BYTES, crc: 0, nodes: Vec::new() };
        let commit = Commit { write, target, stamp: stamp.into(), chunks: (0..chunks).map(chunk).collect() };
        self.apply_to_files(dfs::Command::Commit(commit)).is_ok()
    }

    /// Lets the coordinator of a term act, if it is still there, and carries off what it sent.
    pub(super) fn coordinate(&mut self, term: u64, act: impl FnOnce(&mut Coordinator<Desk>)) -> Checked {
        let Some((coordinator, _)) = self.masters.coordinators.get_mut(&term) else { return Ok(()) };
        *self.masters.desk.view().now_ms.lock().expect("not poisoned") = self.now_ms;
        act(coordinator);
        if !self.masters.commit_is_due && !self.masters.desk.view().proposed.is_empty() {
            self.masters.commit_is_due = true;
            let delay_ms = self.delay_ms() + if self.is_storm() { self.rng.u64(..200) } else { 0 };
            self.after(delay_ms, Event::Commit);
        }
        self.carry_orders(term)
    }

    pub(super) fn elect(&mut self) -> Checked {
        let old = self.masters.desk.view();
        let (mut log, now_ms) = (old.log.clone(), old.now_ms.clone());
        *now_ms.lock().expect("not poisoned") = self.now_ms;
        let term = log.begin_era(self.now_ms, self.rng.u64(..)).term;
        let view = View { log, proposed: VecDeque::new(), now_ms, rng: self.rng.fork(), ..*old };
        drop(old);
        let desk = Desk(Arc::new(Mutex::new(view)));
        self.masters.coordinators.insert(term, (Coordinator::new(desk.clone()), u64::MAX));
        (self.masters.desk, self.masters.term, self.masters.has_leader) = (desk, term, true);
        self.coordinate(term, |coordinator| coordinator.follow_table(true))
    }

    /// Some of what the leader proposed is committed all the same. It may go on giving orders for a while.
    pub(super) fn depose(&mut self, lingers: bool) {
        if !std::mem::take(&mut self.masters.has_leader) {
            return;
        }
        let proposed = self.masters.desk.view().proposed.len();
        let committed = self.rng.usize(..=proposed);
        (0..committed).for_each(|_| self.commit_one());
        self.count(if committed < proposed { "leader fell ahead of its log" } else { "leader fell" });
        let gone_ms = self.now_ms + if lingers { self.rng.u64(..2000) } else { 0 };
        self.masters.coordinators.entry(self.masters.term).and_modify(|(_, until_ms)| *until_ms = gone_ms);
        self.within(1000, Event::Elect);
    }

    fn commit_one(&mut self) {
        let Some((command, reply)) = self.masters.desk.view().proposed.pop_front() else { return };
        let Answer::Job(answer) = self.apply(None, Command::Job(command)) else { panic!("the answer is a file's") };
        if matches!(answer, JobAnswer::Rejected) {
            self.count("rejected entry");
        }
        let _leader_gone = reply.send(answer);
    }

    pub(super) fn commit(&mut self) -> Checked {
        self.masters.commit_is_due = false;
        if !self.masters.has_leader {
            return Ok(());
        }
        let proposed = self.masters.desk.view().proposed.len();
        (0..self.rng.usize(proposed.min(1)..=proposed)).for_each(|_| self.commit_one());
        // The coordinator hears of answers and of the changed table in either order.
        let table_first = self.rng.bool();
        self.coordinate(self.masters.term, |coordinator| {
            if table_first {
                coordinator.follow_table(false);
            }
            while coordinator.hear_log().now_or_never() == Some(true) {}
            coordinator.follow_table(false);
        })
    }

    pub(super) fn tick(&mut self) -> Checked {
        self.after(TICK_MS, Event::Tick);
        self.masters.coordinators.retain(|_, (_, until_ms)| self.now_ms < *until_ms);
        let terms = self.masters.terms();
        self.break_links(|link| !terms.contains(&link.term));
        if !self.is_storm() {
            self.undo_drains();
        }
        let tick = |coordinator: &mut Coordinator<Desk>| {
            coordinator.follow_table(false);
            coordinator.tick();
        };
        terms.into_iter().try_for_each(|term| self.coordinate(term, tick))
    }

    pub(super) fn miss(&mut self, node: usize) -> Checked {
        if self.workers[node].reaches_masters(self.now_ms) && !self.mishap() {
            return Ok(());
        }
        self.count("declared dead");
        self.coordinate(self.masters.term, |coordinator| coordinator.take(Input::Dead(address_of(node).name)))
    }
}
