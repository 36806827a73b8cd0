//! The backend of a simulated leader's coordinator: the real state machine, behind a log with no consensus.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use chunkmill_common::codec;
use chunkmill_common::rpc::RequestId;
use chunkmill_dfs::{ChunkId, IfExists, NodeAddress, Place, Settings};
use chunkmill_dfs_state as dfs;
use chunkmill_dfs_state::{Change, ChangeOutcome, Commit, DrainState, WriteTarget, WrittenChunk};
use chunkmill_mapreduce::AttemptLog;
use chunkmill_mapreduce_master::coordinator::backend::{CommandError, CoordinatorBackend};
use chunkmill_mapreduce_master::file_tree::FileTree;
use chunkmill_mapreduce_master::history::timeline::{JobTimeline, TimelineEvent};
use chunkmill_mapreduce_protocol::link::AttemptOutcome;
use chunkmill_mapreduce_protocol::outside::OutsideStorage;
use chunkmill_mapreduce_server::DfsTree;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};
use chunkmill_mapreduce_state::{Cluster, ClusterAnswer, ClusterCommand, JobAnswer, JobCommand, JobPhase, JobTable};
use chunkmill_state::{Machine, ReplicatedState, Time};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending, ready};
use tokio::sync::oneshot;

use super::bucket::SharedBucket;

pub(super) const CHUNK_BYTES: u32 = 1000;

/// Chooses the nodes that hold a chunk, with a random generator that is seeded with the chunk's id.
pub(super) type Placement = Arc<dyn Fn(&mut fastrand::Rng) -> Vec<Arc<NodeAddress>> + Send + Sync>;

#[derive(Clone)]
pub(super) struct SimulatedBackend(Arc<Mutex<View>>);

pub(super) struct View {
    pub log: ReplicatedState<Cluster>,
    /// Masters that each started from a snapshot, and get the entries as the log holds them.
    followers: Vec<ReplicatedState<Cluster>>,
    pub proposed: VecDeque<(JobCommand, oneshot::Sender<JobAnswer>)>,
    timelines: BTreeMap<JobId, JobTimeline>,
    /// Each phase of a job that this leader has given to its scheduler.
    pub begun: Vec<(JobId, JobPhase)>,
    origin: Instant,
    /// Shared with earlier and later leaders.
    now_ms: Arc<AtomicU64>,
    rng: fastrand::Rng,
    placement: Placement,
    pub term: u64,
    pub bucket: SharedBucket,
}

impl SimulatedBackend {
    pub fn new(rng: &mut fastrand::Rng, origin: Instant, settings: &[&str], placement: Placement) -> Self {
        let (mut log, (proposed, timelines, begun, now_ms)) =
            (ReplicatedState::<Cluster>::default(), Default::default());
        log.begin_era(0, rng.u64(..));
        let (followers, term, bucket) = Default::default();
        let view = View {
            log,
            followers,
            proposed,
            timelines,
            begun,
            origin,
            now_ms,
            rng: rng.fork(),
            placement,
            term,
            bucket,
        };
        let backend = Self(Arc::new(Mutex::new(view)));
        let change = Change::SetSettings(Settings::parse(settings).expect("the settings are sound"));
        backend.apply_to_files(0, dfs::DfsCommand::Change { caller: "admin".into(), change }).expect("an admin may");
        backend
    }

    /// The backend of the next leader, which goes on from what is committed, and its term.
    pub fn successor(&self, time_ms: u64, rng: &mut fastrand::Rng) -> (Self, u64) {
        self.set_clock(time_ms);
        let old = self.view();
        let (mut log, now_ms, placement) = (old.log.clone(), old.now_ms.clone(), old.placement.clone());
        let (era, mut followers) = (rng.u64(..), old.followers.clone());
        followers.iter_mut().for_each(|follower| _ = follower.begin_era(time_ms, era));
        let (term, (proposed, timelines, begun)) = (log.begin_era(time_ms, era).term, Default::default());
        let (origin, bucket) = (old.origin, old.bucket.clone());
        let view = View {
            log,
            followers,
            proposed,
            timelines,
            begun,
            origin,
            now_ms,
            rng: rng.fork(),
            placement,
            term,
            bucket,
        };
        (Self(Arc::new(Mutex::new(view))), term)
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        self.0.lock().expect("not poisoned")
    }

    pub fn bucket(&self) -> SharedBucket {
        self.view().bucket.clone()
    }

    /// Whether this leader has lost the lead, even if it has not noticed.
    pub fn has_fallen(&self) -> bool {
        let view = self.view();
        view.term < view.bucket.lock().first_live_term
    }

    pub fn set_clock(&self, now_ms: u64) {
        self.view().now_ms.store(now_ms, Ordering::Relaxed);
    }

    pub fn apply(&self, now_ms: u64, id: Option<RequestId>, command: ClusterCommand) -> ClusterAnswer {
        let (mut view, time) = (self.view(), Time::at(now_ms));
        let entry = if view.followers.is_empty() { Vec::new() } else { codec::encode(&command) };
        for follower in &mut view.followers {
            drop(follower.apply_logged(time, 0, id, &entry, &mut ()).expect("an entry can be read"));
        }
        view.log.apply(time, 0, id, command).expect("no request is that old")
    }

    /// Starts one more master from a snapshot of this moment.
    pub fn take_snapshot(&self) {
        let mut view = self.view();
        let snapshot = codec::encode(&view.log);
        let loaded = ReplicatedState::load(Cluster::FORMAT.version, &mut codec::Decoder(&snapshot[..]));
        view.followers.push(loaded.expect("a snapshot can be read"));
    }

    pub fn followers_agree(&self) -> bool {
        let view = self.view();
        let whole = |state: &ReplicatedState<Cluster>| (state.digest(), codec::encode(state));
        let live = whole(&view.log);
        view.followers.iter().all(|follower| whole(follower) == live)
    }

    pub fn apply_to_files(&self, now_ms: u64, command: dfs::DfsCommand) -> dfs::DfsAnswer {
        let ClusterAnswer::Dfs(answer) = self.apply(now_ms, None, ClusterCommand::Dfs(command)) else {
            panic!("the answer is a job's")
        };
        answer
    }

    /// Applies the oldest of the coordinator's proposals, if there is one, and answers it.
    pub fn commit_one(&self, now_ms: u64) -> Option<JobAnswer> {
        let (command, reply) = self.view().proposed.pop_front()?;
        let ClusterAnswer::Job(answer) = self.apply(now_ms, None, ClusterCommand::Job(command)) else {
            panic!("the answer is a file's")
        };
        let _leader_gone = reply.send(answer.clone());
        Some(answer)
    }

    /// Writes a file to the namespace, and returns whether it was accepted.
    pub fn write_file(&self, now_ms: u64, place: Place, chunks: u32, stamp: u128) -> bool {
        let if_exists = if place.hold.is_some() { IfExists::Refuse } else { IfExists::ReplaceFile };
        let target = WriteTarget { place, if_exists, replicas: None };
        let open = dfs::DfsCommand::OpenWrite { caller: "user".into(), target: target.clone() };
        let Ok(ChangeOutcome::Write(write)) = self.apply_to_files(now_ms, open) else { return false };
        let chunk = |number| WrittenChunk { number, length: CHUNK_BYTES, crc: 0, nodes: Vec::new() };
        let commit = Commit { write, target, stamp: stamp.into(), chunks: (0..chunks).map(chunk).collect() };
        self.apply_to_files(now_ms, dfs::DfsCommand::Commit(commit)).is_ok()
    }
}

impl CoordinatorBackend for SimulatedBackend {
    fn peek<R>(&self, look: impl FnOnce(&JobTable) -> R) -> R {
        look(&self.view().log.machine().jobs)
    }

    fn log(&self, command: JobCommand) -> BoxFuture<'static, Result<JobAnswer, CommandError>> {
        if self.has_fallen() {
            return pending().boxed();
        }
        let (reply, answer) = oneshot::channel();
        self.view().proposed.push_back((command, reply));
        answer.map(|answer| answer.map_err(|_| CommandError::NotLeader)).boxed()
    }

    fn plan<R: Send + 'static>(&self, work: impl FnOnce(&JobTable, &dyn FileTree) -> R) -> BoxFuture<'static, R> {
        let view = self.view();
        ready(work(&view.log.machine().jobs, &DfsTree(&view.log.machine().dfs))).boxed()
    }

    fn outside(&self, job: JobId) -> Option<Arc<dyn OutsideStorage>> {
        let view = self.view();
        view.log.machine().jobs.get(job)?.writes_outside().then(|| view.bucket.for_term(view.term))
    }

    fn holders(&self, chunks: &[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>> {
        let placement = self.view().placement.clone();
        let seed = |chunk: &ChunkId| BuildHasherDefault::<DefaultHasher>::new().hash_one(chunk.to_u128());
        chunks.iter().map(|chunk| placement(&mut fastrand::Rng::with_seed(seed(chunk)))).collect()
    }

    fn settings(&self) -> Settings {
        *self.view().log.machine().dfs.settings()
    }

    fn drain_states(&self) -> BTreeMap<String, DrainState> {
        self.view().log.machine().dfs.nodes().drain_states().clone()
    }

    fn trash_bytes(&self) -> Option<u64> {
        None
    }

    fn record_attempt(&self, _: AttemptId, _: &AttemptOutcome, _: &AttemptLog) {}

    fn record_event(&self, job: JobId, event: TimelineEvent) {
        let (now_ms, mut view) = (self.now_ms(), self.view());
        if let (TimelineEvent::Began { .. }, Some(record)) = (&event, view.log.machine().jobs.get(job)) {
            let phase = (job, record.phase());
            view.begun.push(phase);
        }
        view.timelines.entry(job).or_default().note(now_ms, event);
    }

    fn now(&self) -> Instant {
        let since = Duration::from_millis(self.now_ms());
        self.view().origin + since
    }

    fn now_ms(&self) -> u64 {
        self.view().now_ms.load(Ordering::Relaxed)
    }

    fn random(&self) -> u64 {
        self.view().rng.u64(..)
    }
}
