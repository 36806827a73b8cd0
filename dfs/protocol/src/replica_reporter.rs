//! The node's half of the heartbeat protocol, with no I/O: which replicas to report, and which replies to accept.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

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
    /// Where this session's full report goes on, until all of it has been put in heartbeats.
    report_from: Option<Bound<ChunkId>>,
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
            report_from: None,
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
        let replicas = if self.session.is_some() { self.take_unsent() } else { Vec::new() };
        self.unconfirmed.extend(replicas.iter().map(|(chunk, _)| chunk));
        let is_all_sent = self.unsent.is_empty() && self.report_from.is_none();
        self.sent_complete = self.session.is_some() && (!self.reporting || is_all_sent);
        Heartbeat {
            node_info,
            last_leader: self.last_leader,
            session: self.session,
            sequence: self.sequence,
            heard: self.heard,
            replicas,
            complete: self.sent_complete,
            copying: self.copying.iter().copied().collect(),
            verifying: self.verifying.iter().copied().collect(),
            verified: std::mem::take(&mut self.verified),
            closed: self.closed && is_all_sent,
            payload,
        }
    }

    /// One heartbeat's worth: the changes, and then more of the full report.
    fn take_unsent(&mut self) -> Vec<(ChunkId, ReplicaState)> {
        let changed = std::iter::from_fn(|| self.unsent.pop_first()).take(REPLICAS_PER_HEARTBEAT);
        let with_state = |chunk| (chunk, self.replicas.get(&chunk).copied().unwrap_or(ReplicaState::Gone));
        let mut replicas = Vec::from_iter(changed.map(with_state));
        if let Some(from) = self.report_from {
            let mut rest = self.replicas.range((from, Bound::Unbounded)).map(|(chunk, state)| (*chunk, *state));
            replicas.extend(rest.by_ref().take(REPLICAS_PER_HEARTBEAT - replicas.len()));
            self.report_from = rest.next().map(|(chunk, _)| Bound::Included(chunk));
        }
        replicas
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
            self.unsent.clear();
            self.report_from = Some(Bound::Unbounded);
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

#[cfg(test)]
mod tests {
    use super::*;

    fn reply_to(heartbeat: &Heartbeat) -> HeartbeatReply {
        HeartbeatReply {
            sequence: heartbeat.sequence,
            admission: NodeAdmission::Admitted,
            session: ReportSession { leader: 1, number: 1 },
            fence: Default::default(),
            mark: Default::default(),
            settings: Default::default(),
            interval: Default::default(),
            commands: Vec::new(),
            leaving: false,
            checker: None,
        }
    }

    #[test]
    fn a_long_report_is_whole_despite_a_lost_heartbeat_and_changes_meanwhile() {
        let (id, count) = (ChunkId::from_u128, 3 * REPLICAS_PER_HEARTBEAT as u128);
        let mut reporter =
            ReplicaReporter::new(LastLeader::default(), (1..count).map(|it| (id(it), ReplicaState::Good)));
        let node_info = NodeInfo {
            rack: String::new(),
            address: "127.0.0.1:1".parse().unwrap(),
            incarnation: 1,
            folder: 1,
            used_bytes: 0,
            free_bytes: 0,
            resources: Default::default(),
        };
        let mut heard = BTreeMap::new();
        for round in 0..20 {
            if round == 2 {
                reporter.note(id(0), ReplicaState::Good);
                reporter.note(id(1), ReplicaState::Gone);
                reporter.note(id(count - 1), ReplicaState::Gone);
            }
            let heartbeat = reporter.heartbeat(node_info.clone(), Vec::new());
            assert!(heartbeat.replicas.len() <= REPLICAS_PER_HEARTBEAT);
            if round == 3 {
                continue;
            }
            heard.extend(heartbeat.replicas.iter().copied());
            if heartbeat.complete {
                heard.retain(|_, state| *state != ReplicaState::Gone);
                return assert_eq!(heard, reporter.replicas);
            }
            reporter.receive(reply_to(&heartbeat));
        }
        panic!("the report never ended");
    }
}
