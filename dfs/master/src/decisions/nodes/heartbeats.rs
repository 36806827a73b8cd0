//! Processes a node's heartbeat, and chooses the commands that go back in the reply.

use std::time::Instant;

use chunkmill_dfs_protocol::{Heartbeat, HeartbeatReply, NodeAdmission, NodeCommand, ReplicaState, ReportSession};
use chunkmill_dfs_state::{ChunkId, DfsCommand, DfsState, Namespace, NodeAddress};

use crate::decisions::tables::node_index::NodeIndex;
use crate::decisions::tables::nodes::{LastReply, NodeLiveness};
use crate::decisions::tables::replica_locations::{Replica, ReplicaCondition};
use crate::decisions::{Leader, NodeEvent, heartbeat_interval};

/// A node executes deletions before its next heartbeat, so they must not take long.
const DELETIONS_PER_REPLY: usize = 512;

impl Leader {
    /// Answers a heartbeat. An `Err` is an entry that the caller must log before it calls again with the same
    /// heartbeat.
    ///
    /// The caller has made sure that it still leads, since the reply may have delete commands.
    pub fn heartbeat(
        &mut self,
        now: Instant,
        dfs: &DfsState,
        name: &str,
        heartbeat: &Heartbeat,
    ) -> Result<HeartbeatReply, Box<DfsCommand>> {
        let admission = self.admit(now, dfs.settings(), name, &heartbeat.node_info);
        let (session, commands) = match admission {
            NodeAdmission::Admitted => self.continue_session(now, dfs, name, heartbeat)?,
            _ => (ReportSession { leader: self.nonce, number: 0 }, Vec::new()),
        };
        let leaving = dfs.nodes().drain_states().contains_key(name);
        if let Some(index) = self.nodes.find(name).filter(|_| leaving) {
            (self.nodes[index].told_to_close, self.nodes[index].last_reply.leaving) = (true, true);
        }
        Ok(HeartbeatReply {
            sequence: heartbeat.sequence,
            admission,
            session,
            fence: self.fence(dfs.namespace()),
            mark: dfs.namespace().mark(),
            settings: *dfs.settings(),
            interval: heartbeat_interval(dfs.settings()),
            commands,
            leaving,
            checker: None,
        })
    }

    /// Processes a heartbeat that belongs to a session, or else offers a new session.
    fn continue_session(
        &mut self,
        now: Instant,
        dfs: &DfsState,
        name: &str,
        heartbeat: &Heartbeat,
    ) -> Result<(ReportSession, Vec<NodeCommand>), Box<DfsCommand>> {
        let address = NodeAddress::new(name, &heartbeat.node_info.rack, heartbeat.node_info.address);
        if let Some(command) = self.prerequisite(dfs, &address, heartbeat) {
            return Err(Box::new(command));
        }
        let in_session =
            self.nodes.enter(&address, now).zip(heartbeat.session).filter(|(index, session)| {
                session.leader == self.nonce && session.number >= self.nodes[*index].session
            });
        // An offer changes nothing until the node takes it up, so a late heartbeat from a dead process is harmless.
        let Some((index, session)) = in_session else {
            self.last_session += 1;
            return Ok((ReportSession { leader: self.nonce, number: self.last_session }, Vec::new()));
        };
        if session.number > self.nodes[index].session {
            self.begin_session(index, session.number, address, &heartbeat.node_info);
        }
        Ok((session, self.process_heartbeat(now, dfs, index, heartbeat)))
    }

    /// The entry that must be logged before this heartbeat is answered. A reply overwrites the node's record of its
    /// last leader, so whatever that record shows goes into the log first.
    fn prerequisite(&mut self, dfs: &DfsState, address: &NodeAddress, heartbeat: &Heartbeat) -> Option<DfsCommand> {
        // Anyone can make a node report any id as gone, so only the replicas that it holds are evidence.
        let held = heartbeat.replicas.iter().filter(|(_, state)| *state != ReplicaState::Gone);
        let reported = held.map(|(chunk, _)| chunk.write().0);
        if let Some(mark) =
            heartbeat.last_leader.mark.into_iter().chain(reported).find(|mark| dfs.namespace().is_unknown_mark(*mark))
        {
            self.unknown_marks.insert(mark.era, mark);
            Some(DfsCommand::NoteForeignMark(mark))
        } else if heartbeat.last_leader.fence > self.fence(dfs.namespace()) {
            Some(DfsCommand::RaiseGeneration(heartbeat.last_leader.fence.generation))
        } else {
            (dfs.nodes().known().get(&address.name) != Some(address)).then(|| DfsCommand::RegisterNode(address.clone()))
        }
    }

    fn process_heartbeat(
        &mut self,
        now: Instant,
        dfs: &DfsState,
        index: NodeIndex,
        heartbeat: &Heartbeat,
    ) -> Vec<NodeCommand> {
        let last_reply = &self.nodes[index].last_reply;
        if heartbeat.sequence <= last_reply.sequence {
            // A repeat gets the same commands, since the node may act on either reply. It ignores replies to older
            // heartbeats.
            return last_reply.commands.clone();
        }
        self.record_node_info(now, index, heartbeat);
        self.nodes[index].interval = heartbeat_interval(dfs.settings());
        let mut changed = self.settle_last_reply(index, heartbeat.heard);
        self.process_replica_report(index, heartbeat);
        changed.extend(heartbeat.replicas.iter().map(|(chunk, _)| chunk));
        changed.extend(self.end_verifications(dfs.namespace(), index, heartbeat));
        let ended = self.end_copies(now, index, &heartbeat.copying);
        changed.extend(&ended);
        self.check_replication_of(dfs.namespace(), &changed);
        if !ended.is_empty() {
            self.plan_repairs(now, dfs.namespace());
        }
        self.issue_commands(dfs.namespace(), index, heartbeat.sequence)
    }

    fn record_node_info(&mut self, now: Instant, index: NodeIndex, heartbeat: &Heartbeat) {
        let node = &mut self.nodes[index];
        (node.heard, node.used_bytes, node.free_bytes) =
            (now, heartbeat.node_info.used_bytes, heartbeat.node_info.free_bytes);
        node.resources.clone_from(&heartbeat.node_info.resources);
        node.closed = heartbeat.closed;
        node.heartbeats += 1;
        let incarnation = node.incarnation;
        if std::mem::replace(&mut node.liveness, NodeLiveness::Up) != NodeLiveness::Up {
            self.events.push(NodeEvent::Up { node: node.address.clone(), incarnation });
            self.rescan.rescan_node(index);
        }
        if !heartbeat.payload.is_empty() {
            let (name, payload) = (node.address.name.clone(), heartbeat.payload.clone().into());
            self.events.push(NodeEvent::Payload { name, incarnation, payload });
        }
    }

    /// Undoes the last reply's commands if they never arrived. Returns the chunks to check again.
    fn settle_last_reply(&mut self, index: NodeIndex, heard: u64) -> Vec<ChunkId> {
        let node = &mut self.nodes[index];
        let reply = std::mem::take(&mut node.last_reply);
        if reply.sequence == heard {
            node.told_to_close = reply.leaving;
            return Vec::new();
        }
        for command in reply.commands {
            match command {
                NodeCommand::Copy { chunk, .. } => drop(node.copies.entry(chunk).and_modify(|copy| copy.sent = false)),
                NodeCommand::Verify { chunk } => drop(node.suspects.insert(chunk)),
                NodeCommand::Delete { .. } => {}
            }
        }
        for &(chunk, condition) in &reply.deleting {
            self.locations.record(chunk, Replica { node: index, epoch: node.epoch, condition });
        }
        reply.deleting.into_iter().map(|(chunk, _)| chunk).collect()
    }

    fn issue_commands(&mut self, namespace: &Namespace, index: NodeIndex, sequence: u64) -> Vec<NodeCommand> {
        let mut reply = LastReply { sequence, ..LastReply::default() };
        for _ in 0..DELETIONS_PER_REPLY {
            let Some(chunk) = self.nodes[index].deletable.pop_first() else { break };
            if let Some(replica) =
                self.locations.on(chunk, index).filter(|_| self.is_deletable(namespace, chunk, index))
            {
                self.locations.record(chunk, Replica { condition: ReplicaCondition::Deleting, ..replica });
                reply.deleting.push((chunk, replica.condition));
                reply.commands.push(NodeCommand::Delete { chunk });
            }
            self.check_replication(namespace, chunk);
        }
        reply.commands.extend(self.copy_commands(index));
        let node = &mut self.nodes[index];
        reply
            .commands
            .extend(std::mem::take(&mut node.suspects).into_iter().map(|chunk| NodeCommand::Verify { chunk }));
        reply.commands.extend(node.verifications.issue_commands());
        node.last_reply = reply;
        node.last_reply.commands.clone()
    }
}
