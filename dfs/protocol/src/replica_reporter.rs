//! The node's half of the heartbeat protocol, with no I/O: which replicas to report, and which replies to accept.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_dfs_state::ChunkId;

use crate::{Heartbeat, HeartbeatReply, LastLeader, NodeAdmission, NodeCommand, NodeInfo, ReplicaState, ReportSession};

/// Small enough that taking in one heartbeat holds up the leader for a few milliseconds.
const REPLICAS_PER_HEARTBEAT: usize = 2048;

/// Mirrors which replicas the node has, and tells each leader of all of them and then of every change.
#[derive(Clone, Debug)]
pub struct ReplicaReporter {
    last_leader: LastLeader,
    session: Option<ReportSession>,
    sequence: u64,
    heard: u64,
    replicas: BTreeMap<ChunkId, ReplicaState>,
    /// Changed since they were last put in a heartbeat.
    unsent: BTreeSet<ChunkId>,
    /// In a heartbeat that has had no reply.
    unconfirmed: Vec<ChunkId>,
    /// The leader has not yet confirmed the end of this session's full report.
    reporting: bool,
    sent_complete: bool,
    copying: BTreeSet<ChunkId>,
    verifying: BTreeSet<ChunkId>,
    verified: Vec<ChunkId>,
    closed: bool,
}

impl ReplicaReporter {
    /// Starts from what the node's disk holds.
    pub fn new(last_leader: LastLeader, replicas: impl IntoIterator<Item = (ChunkId, ReplicaState)>) -> Self {
        Self {
            last_leader,
            session: None,
            sequence: 0,
            heard: 0,
            replicas: replicas.into_iter().collect(),
            unsent: BTreeSet::new(),
            unconfirmed: Vec::new(),
            reporting: true,
            sent_complete: false,
            copying: BTreeSet::new(),
            verifying: BTreeSet::new(),
            verified: Vec::new(),
            closed: false,
        }
    }

    /// The node must sync this before it executes commands whenever the fence has changed. Otherwise it saves it now
    /// and then.
    pub fn last_leader(&self) -> LastLeader {
        self.last_leader
    }

    /// Records that a replica was sealed, quarantined, deleted or lost.
    pub fn note(&mut self, chunk: ChunkId, state: ReplicaState) {
        match state {
            ReplicaState::Gone => self.replicas.remove(&chunk),
            _ => self.replicas.insert(chunk, state),
        };
        self.unsent.insert(chunk);
    }

    pub fn state_of(&self, chunk: ChunkId) -> Option<ReplicaState> {
        self.replicas.get(&chunk).copied()
    }

    /// Records the end of a copy command, whether it failed or not. Note the new replica first.
    pub fn copy_ended(&mut self, chunk: ChunkId) {
        self.copying.remove(&chunk);
    }

    /// Records the end of a verify command.
    pub fn check_ended(&mut self, chunk: ChunkId, is_whole: bool) {
        if self.verifying.remove(&chunk) && is_whole {
            self.verified.push(chunk);
        }
    }

    /// Whether the node refuses new replicas. A draining node does, so that a chain chosen earlier cannot fill it
    /// again.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether the next heartbeat should go without waiting for the interval.
    pub fn has_news(&self) -> bool {
        self.session.is_some() && (self.reporting || !self.unsent.is_empty() || !self.verified.is_empty())
    }

    /// The next heartbeat. Any earlier one that has had no reply is given up.
    pub fn heartbeat(&mut self, node_info: NodeInfo, payload: Vec<u8>) -> Heartbeat {
        self.sequence += 1;
        self.unsent.extend(self.unconfirmed.drain(..));
        if self.session.is_some() {
            self.unconfirmed.extend(std::iter::from_fn(|| self.unsent.pop_first()).take(REPLICAS_PER_HEARTBEAT));
        }
        self.sent_complete = self.session.is_some() && (!self.reporting || self.unsent.is_empty());
        let state_of = |chunk| self.replicas.get(chunk).copied().unwrap_or(ReplicaState::Gone);
        Heartbeat {
            node_info,
            last_leader: self.last_leader,
            session: self.session,
            sequence: self.sequence,
            heard: self.heard,
            replicas: self.unconfirmed.iter().map(|chunk| (*chunk, state_of(chunk))).collect(),
            complete: self.sent_complete,
            copying: self.copying.iter().copied().collect(),
            verifying: self.verifying.iter().copied().collect(),
            verified: std::mem::take(&mut self.verified),
            closed: self.closed && self.unsent.is_empty(),
            payload,
        }
    }

    /// Returns the commands to execute, or `None` for a reply that is late, is from a deposed leader, or does not admit
    /// this process.
    ///
    /// Replicas to be deleted are noted as gone here, and must have left the store before the next heartbeat.
    pub fn receive(&mut self, reply: HeartbeatReply) -> Option<Vec<NodeCommand>> {
        let is_late = reply.sequence != self.sequence || reply.sequence == self.heard;
        if is_late || reply.fence < self.last_leader.fence || reply.admission != NodeAdmission::Admitted {
            return None;
        }
        self.heard = reply.sequence;
        self.last_leader = LastLeader { fence: reply.fence, mark: Some(reply.mark) };
        self.unconfirmed.clear();
        self.closed = reply.leaving;
        if self.session != Some(reply.session) {
            self.session = Some(reply.session);
            self.unsent = self.replicas.keys().copied().collect();
            self.reporting = true;
            return Some(Vec::new());
        }
        self.reporting &= !self.sent_complete;
        let mut commands = reply.commands;
        commands.retain(|command| match *command {
            NodeCommand::Copy { chunk, .. } => self.copying.insert(chunk),
            NodeCommand::Delete { chunk } => {
                self.note(chunk, ReplicaState::Gone);
                true
            }
            NodeCommand::Verify { chunk } => self.verifying.insert(chunk),
        });
        Some(commands)
    }
}
