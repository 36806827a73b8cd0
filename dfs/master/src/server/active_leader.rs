//! One term as leader: the [`Leader`] behind a lock, the clock that drives it, and the log that it proposes to.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use chunkmill_common::rpc::{Endpoint, NotLeader, RequestId};
use chunkmill_dfs_protocol::status::NodeStatus;
use chunkmill_dfs_protocol::ticket::TicketKey;
use chunkmill_dfs_state::{BadRequest, ChunkId, DfsAnswer, DfsCommand, DfsState, Member, NodeAddress, Refusal, Uptime};
use chunkmill_raft::{ProposeError, Replicated};
use chunkmill_state::LeaderEpoch;
use futures_util::FutureExt;
use tokio::sync::{broadcast, watch};

use super::DfsMachine;
use super::admission::{Admission, AdmissionPermit, RequestClass};
use super::glob_cache::GlobCache;
use super::metadata_copy_status::MetadataCopies;
use crate::{Leader, NodeEvent};

pub(crate) const TICK: Duration = Duration::from_millis(50);
const EVENT_BACKLOG: usize = 16 << 10;

/// This master during one term as leader. It goes stale when the term ends; see [`Self::deposed`].
#[derive(Clone)]
pub struct ActiveLeader<M: DfsMachine>(Arc<ActiveLeaderInner<M>>);

struct ActiveLeaderInner<M: DfsMachine> {
    log: Replicated<M>,
    endpoint: Endpoint,
    epoch: LeaderEpoch,
    secret: TicketKey,
    /// Lock order: the log's state first, if it is needed, and then this.
    leader: Mutex<Leader>,
    /// Heartbeats and ticks queue for this, so that a request waits for one of them and not for hundreds.
    turn: tokio::sync::Mutex<()>,
    events: broadcast::Sender<NodeEvent>,
    /// Wakes the requests that wait for the leader to learn more.
    learned: watch::Sender<()>,
    admission: Admission,
    matches: GlobCache,
    copies: MetadataCopies,
}

impl<M: DfsMachine> ActiveLeader<M> {
    pub(crate) fn new(log: Replicated<M>, endpoint: Endpoint, epoch: LeaderEpoch, secret: TicketKey) -> Self {
        let seed = chunkmill_common::random();
        let leader = Mutex::new(log.peek(|machine| Leader::new(Instant::now(), machine.dfs(), epoch.term, seed)));
        let (events, learned) = (broadcast::Sender::new(EVENT_BACKLOG), watch::Sender::new(()));
        Self(Arc::new(ActiveLeaderInner {
            log,
            endpoint,
            epoch,
            secret,
            leader,
            turn: Default::default(),
            events,
            learned,
            admission: Admission::default(),
            matches: GlobCache::default(),
            copies: MetadataCopies::default(),
        }))
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.0.epoch
    }

    pub fn uptime(&self) -> Uptime {
        Uptime(self.0.log.uptime_ms())
    }

    pub fn nodes(&self) -> Vec<NodeStatus> {
        self.with_leader(|leader| leader.nodes())
    }

    /// For each chunk, the live nodes with a good replica.
    pub fn holders(&self, chunks: &[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>> {
        self.with_leader(|leader| chunks.iter().map(|chunk| leader.holders(*chunk)).collect())
    }

    /// The node table, and every event after it.
    pub fn subscribe(&self) -> (Vec<NodeStatus>, broadcast::Receiver<NodeEvent>) {
        self.with_leader(|leader| (leader.nodes(), self.0.events.subscribe()))
    }

    /// Waits until every known node has reported or has been declared dead.
    pub async fn locations_complete(&self) -> Result<(), NotLeader> {
        self.wait_for(|leader, _| leader.locations_complete().then_some(())).await
    }

    /// Waits until few enough of the member's requests of this class are being worked on.
    pub async fn admit(&self, member: &Member, class: RequestClass) -> AdmissionPermit {
        self.0.admission.admit(member, class).await
    }

    /// Resolves when this term has ended.
    pub async fn deposed(&self) {
        // An error means that the log has stopped, which ends the term too.
        let _ = self.0.log.leadership().wait_for(|epoch| *epoch != Some(self.0.epoch)).await;
    }

    pub(crate) fn log(&self) -> &Replicated<M> {
        &self.0.log
    }

    pub fn secret(&self) -> TicketKey {
        self.0.secret
    }

    pub(crate) fn matches(&self) -> &GlobCache {
        &self.0.matches
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    pub(crate) fn metadata_copies(&self) -> &MetadataCopies {
        &self.0.copies
    }

    pub(crate) fn with_leader<R>(&self, act: impl FnOnce(&mut Leader) -> R) -> R {
        let mut leader = self.0.leader.lock().unwrap_or_else(PoisonError::into_inner);
        let result = act(&mut leader);
        // Sent under the lock, so that a subscriber's table and its events fit together.
        for event in leader.take_events() {
            match &event {
                NodeEvent::Up { node, .. } => tracing::info!(node = node.name, "node is up"),
                NodeEvent::Dead { name, .. } => tracing::warn!(node = name, "node fell silent or restarted"),
                NodeEvent::Payload { .. } => {}
            }
            let _ = self.0.events.send(event);
        }
        result
    }

    pub(crate) fn with_both<R>(&self, act: impl FnOnce(&mut Leader, &DfsState) -> R) -> R {
        self.0.log.peek(|machine| {
            self.with_leader(|leader| {
                leader.catch_up(machine.dfs());
                act(leader, machine.dfs())
            })
        })
    }

    /// Waits for the turn to do work that may take some milliseconds. The guard is held until that work is done.
    pub(crate) async fn turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        let turn = self.0.turn.lock().await;
        // Whatever else is ready goes first.
        tokio::task::yield_now().await;
        turn
    }

    /// Makes the requests in [`Self::wait_for`] ask again.
    pub(crate) fn wake_waiters(&self) {
        self.0.learned.send_replace(());
    }

    /// Asks again each time that the leader has learned something, until there is an answer.
    pub(crate) async fn wait_for<R>(
        &self,
        mut ask: impl FnMut(&mut Leader, &DfsState) -> Option<R>,
    ) -> Result<R, NotLeader> {
        let mut learned = self.0.learned.subscribe();
        loop {
            if let Some(answer) = self.with_both(&mut ask) {
                return Ok(answer);
            }
            tokio::select! {
                _ = learned.changed() => {}
                () = self.deposed() => return Err(self.0.log.not_leader()),
            }
        }
    }

    /// Makes sure that a majority still follows this very term, and that all that it has committed is applied here.
    pub(crate) async fn confirm(&self) -> Result<(), NotLeader> {
        if self.0.log.confirm().await? == self.0.epoch { Ok(()) } else { Err(self.0.log.not_leader()) }
    }

    pub(crate) async fn propose(&self, id: Option<RequestId>, command: DfsCommand) -> Result<DfsAnswer, NotLeader> {
        Ok(match self.0.log.propose(id, M::wrap(command)).await {
            Ok(answer) => M::unwrap(answer).unwrap_or(Err(BadRequest::ReusedId.into())),
            Err(ProposeError::NotLeader(redirect)) => return Err(redirect),
            Err(ProposeError::TooOld) => Err(Refusal::TooOld),
            Err(error @ ProposeError::TooLarge) => Err(Refusal::Invalid(error.to_string())),
        })
    }

    /// Runs until it is dropped: lets time pass for the leader, and logs sweeps and the ends of drains and balancing.
    pub(crate) async fn run_ticks(&self) {
        let mut entry = None;
        loop {
            let turn = self.turn().await;
            let (jobs_run, uptime) = (self.0.log.peek(M::runs_jobs), self.uptime());
            let (busy, due) = self.with_both(|leader, dfs| {
                let busy = leader.tick(Instant::now(), dfs);
                let sweep = leader.may_sweep() && dfs.namespace().needs_sweep(uptime);
                (busy, leader.proposal(dfs, jobs_run).or(sweep.then_some(DfsCommand::Sweep)))
            });
            drop(turn);
            self.wake_waiters();
            if let Some(command) = due.filter(|_| entry.is_none()) {
                entry = Some(self.0.log.submit(None, M::wrap(command)).boxed());
            }
            // Even a busy leader pauses, so that requests and the log get at the locks.
            let pause = if busy { Duration::from_millis(1) } else { TICK };
            match &mut entry {
                Some(step) => match tokio::time::timeout(pause, step).await {
                    Ok(Ok(_)) => entry = None,
                    Ok(Err(_)) => {
                        entry = None;
                        tokio::time::sleep(TICK).await;
                    }
                    Err(_) => {}
                },
                None => tokio::time::sleep(pause).await,
            }
        }
    }
}
