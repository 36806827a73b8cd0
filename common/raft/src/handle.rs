//! The handle through which a master changes and reads the replicated state machine.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use chunkmill_common::codec;
use chunkmill_common::durable::RealDisk;
use chunkmill_common::identity::{ClusterId, MasterAddress};
use chunkmill_common::rpc::{Endpoint, NotLeader, RequestId};
use chunkmill_state::MAX_COMMAND_BYTES;
use chunkmill_state::{LeaderEpoch, Machine, Observer};
use tokio::sync::watch;

use crate::applier::{Applier, LiveState};
use crate::change_feed::{ChangeFeed, FeedEnded, FeedSnapshot};
use crate::feed_queue::Redaction;
use crate::leading::Leadership;
use crate::member::{self, MemberSetup, RunningMember};
use crate::raft::SnapshotMeta;
use crate::{LogError, LogOptions, ProposeError, blocking, snapshot};

/// One running member of a Raft group. Clones share it, and it stops when the last is dropped.
#[derive(Clone)]
pub struct Replicated<M: Machine>(Arc<ReplicatedInner<M>>);

struct ReplicatedInner<M: Machine> {
    cluster: ClusterId,
    live: Arc<LiveState<M>>,
    leadership: Leadership,
    configured: Arc<[MasterAddress]>,
    running: RunningMember,
}

impl<M: Machine> Replicated<M> {
    /// Starts the member that the endpoint's certificate names, from its folder.
    ///
    /// If the folder has no log and there are other masters, the member fetches the log from them and joins the group.
    /// It replaces any earlier member of the same name.
    pub async fn start(
        folder: impl AsRef<Path>,
        endpoint: &Endpoint,
        masters: &[MasterAddress],
        options: LogOptions,
        observer: impl Observer<M>,
    ) -> Result<Self, LogError> {
        let (live, leadership) = (Arc::new(LiveState::new(observer)), Leadership::default());
        let configured: Arc<[MasterAddress]> = masters.into();
        let setup = MemberSetup {
            folder: folder.as_ref().to_owned(),
            endpoint: endpoint.clone(),
            configured: configured.clone(),
            options,
            applier: live.clone(),
            leadership: leadership.clone(),
        };
        Ok(Self(Arc::new(ReplicatedInner {
            cluster: endpoint.cluster_id(),
            live,
            leadership,
            configured,
            running: setup.start().await?,
        })))
    }

    /// Logs and applies a command. One with an id is applied once, however often it is proposed.
    pub async fn propose(&self, id: Option<RequestId>, command: M::Command) -> Result<M::Answer, ProposeError> {
        self.submit(id, command).await
    }

    /// Like [`Replicated::propose`], but queues the command at once, behind those submitted earlier. The future may be
    /// dropped. Within one epoch, a command is applied only if all before it were.
    pub fn submit(
        &self,
        id: Option<RequestId>,
        command: M::Command,
    ) -> impl Future<Output = Result<M::Answer, ProposeError>> + Send + use<M> {
        let command = codec::encode(&command);
        let queued = (command.len() <= MAX_COMMAND_BYTES).then(|| self.0.leadership.submit(id, command.into()));
        let this = self.clone();
        async move {
            let answer = queued.ok_or(ProposeError::TooLarge)?.await.map_err(|_| this.not_leader())?;
            codec::decode(&answer.map_err(|_| ProposeError::TooOld)?).map_err(|_| ProposeError::TooLarge)
        }
    }

    /// A linearizable read: `look` sees every command that any leader answered before this call.
    pub async fn read<R>(&self, look: impl FnOnce(&M) -> R) -> Result<R, NotLeader> {
        self.confirm().await?;
        Ok(self.peek(look))
    }

    /// Has a majority confirm that this member still leads.
    pub async fn confirm(&self) -> Result<LeaderEpoch, NotLeader> {
        self.0.leadership.confirm(&self.0.running.raft).await.ok_or_else(|| self.not_leader())
    }

    /// A local read: `look` sees this member's state, which may be stale. It blocks all commands, so keep it short.
    pub fn peek<R>(&self, look: impl FnOnce(&M) -> R) -> R {
        look(self.0.live.state().machine())
    }

    /// This member's epoch while it leads: from when its first entry is applied until it is deposed or cut off.
    pub fn leadership(&self) -> watch::Receiver<Option<LeaderEpoch>> {
        self.0.leadership.epoch.subscribe()
    }

    /// The [`chunkmill_state::Context::index`] of the latest command applied here.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.0.live.applied.subscribe()
    }

    /// The [`chunkmill_state::Time::uptime_ms`] that an entry would get now. It is zero unless this member leads.
    pub fn uptime_ms(&self) -> u64 {
        self.0.leadership.uptime_ms().unwrap_or(0)
    }

    /// The redirect that tells a client where the leader is.
    pub fn not_leader(&self) -> NotLeader {
        let metrics = self.0.running.raft.metrics();
        let metrics = metrics.borrow();
        let leader = metrics.current_leader.filter(|&leader| leader != metrics.id);
        let member = leader.and_then(|leader| metrics.membership_config.membership().get_node(&leader));
        NotLeader { leader: member.map(|member| member.resolve(&self.0.configured).address) }
    }

    /// Whether another member leads, and has been heard recently. [`Replicated::not_leader`] names the last one known.
    pub fn hears_leader(&self) -> bool {
        self.0.running.heartbeats.hears_leader()
    }

    /// The masters that have a vote, in order of name.
    pub fn members(&self) -> Vec<MasterAddress> {
        let membership = self.0.running.raft.metrics().borrow().membership_config.clone();
        let voters = membership.voter_ids().filter_map(|id| membership.membership().get_node(&id));
        let mut members: Vec<_> = voters.map(|member| member.resolve(&self.0.configured).clone()).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        members.dedup();
        members
    }

    /// Resolves once the names of [`Replicated::members`] differ from `known`, or the log has stopped.
    pub async fn members_differ_from(&self, known: &BTreeSet<String>) {
        let mut changes = self.0.running.raft.server_metrics();
        // The list is read from the full metrics, which may be published a moment later.
        let mut full = self.0.running.raft.metrics();
        loop {
            let logged = *changes.borrow_and_update().membership_config.log_id();
            let _ = full.wait_for(|metrics| *metrics.membership_config.log_id() >= logged).await;
            if !self.members().iter().map(|master| &master.name).eq(known) || changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// Removes a master, which may be this one, from the group. Returns false for the last master, which stays.
    pub async fn remove_member(&self, name: &str) -> Result<bool, NotLeader> {
        self.0.running.registrar.remove(name).await.ok_or_else(|| self.not_leader())
    }

    /// Whether this member is a voter. One that is rejoining does not count towards a majority until it is.
    pub fn is_settled_voter(&self) -> bool {
        let metrics = self.0.running.raft.metrics();
        let metrics = metrics.borrow();
        crate::membership::is_settled_voter(metrics.membership_config.membership(), metrics.id)
    }

    /// Whether this member's disk is full.
    pub fn disk_space(&self) -> chunkmill_common::durable::DiskSpace {
        *self.0.running.space.borrow()
    }

    /// Writes the leader's present state to a file from which [`crate::restore`] can start a group.
    pub async fn export(&self, path: impl AsRef<Path>) -> Result<(), LogError> {
        self.confirm().await?;
        let (target, state) = (path.as_ref().to_owned(), self.0.live.state_writer());
        let meta = SnapshotMeta { snapshot_id: self.0.cluster.to_string(), ..SnapshotMeta::default() };
        let write = move || snapshot::write(&RealDisk, &target, &meta, state);
        blocking(write).await.map_err(LogError::write(path.as_ref()))
    }

    /// Returns a snapshot of this member's state, and a feed of its changes for as long as `epoch` lasts. All feeds
    /// must have the same redaction.
    pub fn feed(
        &self,
        epoch: LeaderEpoch,
        redaction: Redaction<M>,
    ) -> Result<(FeedSnapshot<M>, ChangeFeed<M>), FeedEnded> {
        ChangeFeed::open(self.0.live.clone(), epoch, redaction)
    }

    /// Resolves when the log has stopped for good, as after a failed sync.
    pub async fn failed(&self) -> LogError {
        member::await_failure(self.0.running.failure.clone()).await
    }

    /// Stops this member and waits until its folder is free.
    pub async fn shutdown(&self) {
        self.0.running.stop.send_replace(true);
        let mut failure = self.0.running.failure.clone();
        while failure.changed().await.is_ok() {}
    }
}
