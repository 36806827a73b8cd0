//! Heartbeats and pre-votes between masters, which never wait for a disk.
//!
//! openraft sends and answers nothing while it syncs, so its own election timer cannot tell a slow member from a dead
//! one, and is turned off. These messages have their own thread, and [`ElectionTimer`] decides when to start an
//! election.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chunkmill_common::codec::Format;
use chunkmill_common::durable::DiskSpace;
use chunkmill_common::identity::{MasterAddress, Role};
use chunkmill_common::rpc::{CONNECT_TIMEOUT, Endpoint, Protocol};
use chunkmill_common::task::lock;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::MissedTickBehavior;

use crate::LogError;
use crate::election::{ElectionAction, ElectionTimer, RaftRole, TICK};
use crate::raft::{LogId, MemberId, Raft, StoredMembership, Vote};

const ANSWER_TIMEOUT: Duration = CONNECT_TIMEOUT;

struct Liveness;

impl Protocol for Liveness {
    const FORMAT: Format = Format::protocol("election protocol", *b"CMRH");
    const CALLERS: &'static [Role] = &[Role::Master];
    type Request = (MemberId, ElectionRequest);
    type Response = bool;
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum ElectionRequest {
    /// A member answers yes unless it has cast a later vote.
    Heartbeat { vote: Vote, has_majority: bool },
    /// A member answers yes if it hears no leader, and would vote for a candidate whose log ends at `last`.
    PreVote { last: Option<LogId> },
}

/// What the heartbeat thread knows of its member.
pub(super) struct HeartbeatInputs {
    pub id: MemberId,
    pub raft: Raft,
    pub configured: Arc<[MasterAddress]>,
    /// The member's latest vote. It changes before the vote is synced, and so before any peer is told of it.
    pub vote: watch::Receiver<Option<Vote>>,
    /// This member's latest candidacy that another member has refused.
    pub refused: watch::Receiver<Option<Vote>>,
    pub space: watch::Receiver<DiskSpace>,
}

/// Sends and answers one member's heartbeats and pre-votes. Clones share all but the socket.
#[derive(Clone)]
pub(super) struct MasterHeartbeats {
    member: Arc<HeartbeatInputs>,
    endpoint: Endpoint,
    timer: Arc<Mutex<ElectionTimer>>,
    cut_off: Arc<Notify>,
}

impl MasterHeartbeats {
    pub fn new(member: HeartbeatInputs, outgoing: Endpoint) -> Self {
        let timer = Arc::new(Mutex::new(ElectionTimer::new(Instant::now(), chunkmill_common::random())));
        Self { member: Arc::new(member), endpoint: outgoing, timer, cut_off: Arc::default() }
    }

    pub fn serve(&self, endpoint: &Endpoint) {
        let this = self.clone();
        endpoint.serve::<Liveness, _>(move |_, (addressee, request)| {
            let has_stopped = this.member.raft.metrics().has_changed().is_err();
            std::future::ready(addressee == this.member.id && !has_stopped && this.answer(request))
        });
    }

    /// Whether another member that has a majority behind it has been heard recently.
    pub fn hears_leader(&self) -> bool {
        lock(&self.timer).hears_leader(Instant::now())
    }

    /// Whether a majority has answered recently.
    pub fn has_majority(&self) -> bool {
        lock(&self.timer).has_majority(Instant::now())
    }

    /// Resolves when this member is one of several voters, and no majority has answered it recently.
    pub async fn cut_off(&self) {
        self.cut_off.notified().await;
    }

    /// Whether no leader with a later vote had been elected when this was called.
    pub async fn confirm(&self, vote: Vote) -> bool {
        let request = ElectionRequest::Heartbeat { vote, has_majority: self.has_majority() };
        self.ask_majority(request).await.is_some() && *self.member.vote.borrow() == Some(vote)
    }

    /// Sends heartbeats and calls elections, from a new thread, until the future is dropped.
    pub async fn run(&self) -> LogError {
        let (mut ended, end) = oneshot::channel();
        let this = self.clone();
        let body = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let outcome = runtime.map_err(LogError::stopped).and_then(|runtime| {
                runtime.block_on(async {
                    let this = Self { endpoint: this.endpoint.sibling().map_err(LogError::stopped)?, ..this };
                    tokio::select! {
                        () = ended.closed() => {}
                        never = this.keep_time() => match never {},
                    }
                    this.endpoint.shutdown().await;
                    Ok(())
                })
            });
            outcome.map_err(|error| ended.send(error))
        };
        match std::thread::Builder::new().name("heartbeats".to_owned()).spawn(body) {
            Ok(_) => end.await.unwrap_or_else(|_| LogError::stopped("its heartbeats have ended")),
            Err(error) => LogError::stopped(error),
        }
    }

    async fn keep_time(&self) -> Infallible {
        // openraft publishes these at least on each of its own ticks, unless it is waiting for something.
        let mut metrics = self.member.raft.metrics();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let (now, (raft_role, vote)) = (Instant::now(), self.raft_role());
            let is_alone = self.membership().voter_ids().eq([self.member.id]);
            let mut timer = lock(&self.timer);
            if metrics.borrow_and_update().has_changed() {
                timer.progressed(now);
            }
            let has_majority = timer.has_majority(now);
            if !has_majority && !is_alone {
                self.cut_off.notify_waiters();
            }
            // Rounds overlap, so that a long round trip leaves no gaps between them.
            match timer.tick(now, raft_role) {
                ElectionAction::Wait => {}
                ElectionAction::AskForPreVotes if is_alone && raft_role == RaftRole::Candidate => {}
                ElectionAction::AskForPreVotes => drop(tokio::spawn(self.clone().start_election())),
                ElectionAction::SendHeartbeats => drop(tokio::spawn(self.clone().beat(vote, has_majority))),
            }
        }
    }

    async fn beat(self, vote: Vote, has_majority: bool) {
        if let Some(others) = self.ask_majority(ElectionRequest::Heartbeat { vote, has_majority }).await {
            lock(&self.timer).heard_majority(Instant::now());
            others.count().await;
        }
    }

    /// Runs a pre-vote, and then an election. The pre-vote keeps a member that cannot win from deposing a leader that
    /// the others still hear.
    async fn start_election(self) {
        let is_granted = self.ask_majority(ElectionRequest::PreVote { last: self.last_entry() }).await.is_some();
        let raft_role = self.raft_role().0;
        if is_granted && lock(&self.timer).start_election(Instant::now(), raft_role) {
            // It fails only once Raft has stopped, which ends this thread too.
            let _ = self.member.raft.trigger().elect().await;
        }
    }

    /// Asks all other members. Once a majority, counting this member, has said yes, returns the unanswered calls.
    async fn ask_majority(&self, request: ElectionRequest) -> Option<FuturesUnordered<impl Future + use<'_>>> {
        let membership = self.membership();
        let ask = |id, address| async move {
            (self.endpoint.call::<Liveness>(address, &(id, request), ANSWER_TIMEOUT).await == Ok(true)).then_some(id)
        };
        let others = membership.nodes().filter(|(id, _)| **id != self.member.id);
        let mut calls: FuturesUnordered<_> =
            others.map(|(&id, member)| ask(id, member.resolve(&self.member.configured).address)).collect();
        let mut agreed = BTreeSet::from([self.member.id]);
        while !is_majority(membership.membership().get_joint_config(), &agreed) {
            agreed.extend(calls.next().await?);
        }
        Some(calls)
    }

    fn answer(&self, request: ElectionRequest) -> bool {
        let (now, (raft_role, own_vote)) = (Instant::now(), self.raft_role());
        match request {
            ElectionRequest::Heartbeat { vote, has_majority } => {
                if has_majority && vote >= own_vote {
                    lock(&self.timer).heard_leader(now);
                }
                vote >= own_vote
            }
            ElectionRequest::PreVote { last } => {
                last >= self.last_entry() && lock(&self.timer).is_leaderless(now, raft_role)
            }
        }
    }

    fn raft_role(&self) -> (RaftRole, Vote) {
        let HeartbeatInputs { id, vote, refused, space, .. } = &*self.member;
        let vote = vote.borrow().unwrap_or_default();
        let raft_role = if *space.borrow() == DiskSpace::None || self.membership().voter_ids().all(|voter| voter != *id)
        {
            RaftRole::Ineligible
        } else if vote.leader_id().voted_for() != Some(*id) || *refused.borrow() == Some(vote) {
            RaftRole::Follower
        } else if vote.is_committed() {
            RaftRole::Leader
        } else {
            RaftRole::Candidate
        };
        (raft_role, vote)
    }

    /// The membership, which may be one change behind Raft's own. That is safe: their majorities always overlap.
    fn membership(&self) -> Arc<StoredMembership> {
        self.member.raft.server_metrics().borrow().membership_config.clone()
    }

    fn last_entry(&self) -> Option<LogId> {
        self.member.raft.data_metrics().borrow().last_log
    }
}

/// While the voters change (joint consensus), both the old voters and the new ones must give a majority.
fn is_majority(groups: &[BTreeSet<MemberId>], agreed: &BTreeSet<MemberId>) -> bool {
    !groups.is_empty() && groups.iter().all(|voters| 2 * voters.intersection(agreed).count() > voters.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_majority_is_one_of_every_group_and_learners_do_not_count() {
        let changing = [BTreeSet::from([1, 2, 3]), [3, 4].into()];
        assert!(is_majority(&changing, &[1, 3, 4].into()));
        assert!(!is_majority(&changing, &[1, 2, 3, 9].into()) && !is_majority(&changing, &[3, 4, 9].into()));
        assert!(!is_majority(&[], &[1].into()));
    }
}
