//! A simulated node: a disk of intact or corrupt replicas, and the real replica reporter.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use chunkmill_dfs::ChunkId;
use chunkmill_dfs_protocol::{HeartbeatReply, LastLeader, NodeCommand, NodeInfo, ReplicaReporter, ReplicaState};

use super::{Checked, Event, World};

const REPLY_TIMEOUT_MS: u64 = 700;
const NEWS_DELAY_MS: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stored {
    Sound,
    /// Corrupt, and not yet detected.
    Rotten,
    Quarantined,
}

pub(super) struct Node {
    pub name: String,
    pub rack: String,
    pub disk: BTreeMap<ChunkId, Stored>,
    pub saved: LastLeader,
    /// `None` while the process is down.
    pub reporter: Option<ReplicaReporter>,
    pub cut_off_until_ms: u64,
    pub slow_until_ms: u64,
    pub full_until_ms: u64,
    incarnation: u64,
    timer: u64,
    awaits_reply: bool,
}

impl Node {
    pub fn new(index: usize, racks: usize) -> Self {
        Self {
            name: format!("node-{index}"),
            rack: format!("rack-{}", index % racks),
            disk: BTreeMap::new(),
            saved: LastLeader::default(),
            reporter: None,
            cut_off_until_ms: 0,
            slow_until_ms: 0,
            full_until_ms: 0,
            incarnation: 0,
            timer: 0,
            awaits_reply: false,
        }
    }

    pub fn is_reachable(&self, now_ms: u64) -> bool {
        self.reporter.is_some() && now_ms >= self.cut_off_until_ms
    }

    pub fn is_slow(&self, now_ms: u64) -> bool {
        now_ms < self.slow_until_ms
    }

    pub fn holds(&self, chunk: ChunkId) -> bool {
        self.disk.get(&chunk) == Some(&Stored::Sound)
    }
}

/// A node's port is its index.
pub(super) fn index_at(address: SocketAddr) -> usize {
    address.port().into()
}

impl World {
    pub(super) fn restart(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let state = |stored| if stored == Stored::Quarantined { ReplicaState::Quarantined } else { ReplicaState::Good };
        node.reporter =
            Some(ReplicaReporter::new(node.saved, node.disk.iter().map(|(chunk, stored)| (*chunk, state(*stored)))));
        node.incarnation += 1;
        self.beat_after(index, 0);
    }

    fn beat_after(&mut self, node: usize, delay_ms: u64) {
        self.nodes[node].timer += 1;
        self.after(delay_ms, Event::Beat { node, timer: self.nodes[node].timer });
    }

    pub(super) fn beat(&mut self, index: usize, timer: u64) {
        let node = &mut self.nodes[index];
        let Some(reporter) = node.reporter.as_mut().filter(|_| node.timer == timer) else { return };
        let node_info = NodeInfo {
            rack: node.rack.clone(),
            address: (Ipv4Addr::LOCALHOST, index as u16).into(),
            incarnation: node.incarnation,
            folder: 1,
            used_bytes: node.disk.keys().map(|chunk| self.contents.0[chunk].len() as u64).sum(),
            free_bytes: if self.now_ms < node.full_until_ms { 0 } else { (1 << 30) - node.disk.len() as u64 },
            resources: Default::default(),
        };
        let heartbeat = Box::new(reporter.heartbeat(node_info, vec![1]));
        node.awaits_reply = true;
        self.send(index, Event::Heartbeat { node: index, heartbeat, sent_ms: self.now_ms });
        self.beat_after(index, REPLY_TIMEOUT_MS);
    }

    pub(super) fn execute(
        &mut self,
        index: usize,
        incarnation: u64,
        reply: HeartbeatReply,
        informed_ms: u64,
    ) -> Checked {
        let node = &mut self.nodes[index];
        let Some(reporter) = node.reporter.as_mut().filter(|_| node.incarnation == incarnation) else { return Ok(()) };
        let (interval_ms, fence) = (reply.interval.as_millis() as u64, reply.fence);
        let Some(commands) = reporter.receive(reply) else { return Ok(()) };
        if fence < node.saved.fence {
            return Err(format!("{} accepts {fence:?} after {:?}", node.name, node.saved.fence));
        }
        if reporter.last_leader().fence != node.saved.fence {
            node.saved = reporter.last_leader();
        }
        node.awaits_reply = false;
        let pause_ms = if reporter.has_news() { NEWS_DELAY_MS } else { interval_ms };
        self.beat_after(index, pause_ms);
        for command in commands {
            match command {
                NodeCommand::Delete { chunk } => {
                    self.check_deletion(index, chunk, informed_ms)?;
                    self.nodes[index].disk.remove(&chunk);
                    self.oracle.disk_changed(chunk);
                }
                NodeCommand::Verify { chunk } => {
                    self.scrub(index, chunk);
                    let is_whole = self.nodes[index].holds(chunk);
                    self.tell(index, |reporter| reporter.check_ended(chunk, is_whole));
                }
                NodeCommand::Copy { chunk, sources, .. } => {
                    let sources = sources.iter().map(|source| index_at(source.address)).collect();
                    let duration_ms = self.rng.u64(..if self.nodes[index].is_slow(self.now_ms) { 3000 } else { 200 });
                    self.after(duration_ms, Event::CopyEnds { node: index, incarnation, chunk, sources });
                }
            }
        }
        Ok(())
    }

    fn tell(&mut self, index: usize, news: impl FnOnce(&mut ReplicaReporter)) {
        if let Some(reporter) = &mut self.nodes[index].reporter {
            news(reporter);
            if !self.nodes[index].awaits_reply {
                self.beat_after(index, NEWS_DELAY_MS);
            }
        }
    }

    /// Seals a replica on a node, if the node can be reached, is open and has free space.
    pub(super) fn store(&mut self, index: usize, chunk: ChunkId) -> bool {
        let node = &mut self.nodes[index];
        let is_closed = node.reporter.as_ref().is_some_and(ReplicaReporter::is_closed);
        let stored = node.is_reachable(self.now_ms) && !is_closed && self.now_ms >= node.full_until_ms;
        if stored {
            node.disk.insert(chunk, Stored::Sound);
            self.oracle.node_noticed(index, chunk, self.now_ms);
            self.tell(index, |reporter| reporter.note(chunk, ReplicaState::Good));
        }
        stored
    }

    pub(super) fn end_copy(&mut self, index: usize, incarnation: u64, chunk: ChunkId, sources: &[usize]) {
        if self.nodes[index].incarnation != incarnation {
            return;
        }
        let found = sources
            .iter()
            .any(|&source| self.nodes[source].is_reachable(self.now_ms) && self.nodes[source].holds(chunk));
        let made = found && self.store(index, chunk);
        self.count(if made { "copy" } else { "failed copy" });
        self.tell(index, |reporter| reporter.copy_ended(chunk));
    }

    pub(super) fn scrub(&mut self, index: usize, chunk: ChunkId) {
        let node = &mut self.nodes[index];
        if node.disk.get(&chunk) != Some(&Stored::Rotten) {
            return;
        }
        if node.reporter.is_none() {
            return self.after(500, Event::Scrub { node: index, chunk });
        }
        node.disk.insert(chunk, Stored::Quarantined);
        self.oracle.node_noticed(index, chunk, self.now_ms);
        self.tell(index, |reporter| reporter.note(chunk, ReplicaState::Quarantined));
    }
}
