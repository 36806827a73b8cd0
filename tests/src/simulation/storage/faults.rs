//! The faults that are injected during the first part of a run, and the recovery after it.

use chunkmill_dfs::ChunkId;
use chunkmill_dfs_protocol::LastLeader;
use chunkmill_dfs_state::{AdminOperation, DfsCommand, WRITE_LEASE};

use super::node::Stored;
use super::{Event, FAULT_PHASE_MS, World};

impl World {
    pub(super) fn inject_fault(&mut self) {
        if !self.is_fault_phase() {
            return;
        }
        let pause_ms = self.rng.u64(..1400);
        self.after(pause_ms, Event::Fault);
        let node = self.rng.usize(..self.nodes.len());
        let until_ms = FAULT_PHASE_MS.min(self.now_ms + self.rng.u64(..6000));
        match self.rng.u8(..30) {
            0..4 => self.crash(node, until_ms, false),
            4 | 5 => self.crash(node, until_ms, true),
            6..9 => self.nodes[node].cut_off_until_ms = until_ms,
            9 | 10 => self.nodes[node].slow_until_ms = until_ms,
            11 => self.nodes[node].full_until_ms = until_ms,
            12..18 => self.rot(node),
            18 | 19 => self.depose(true),
            20 => self.depose(false),
            21..24 => self.back_up(),
            24 => self.after(0, Event::RollBack),
            25..28 => self.drain_or_undo(self.nodes[node].name.clone()),
            28 if !self.namespace().in_safe_mode() => self.propose(DfsCommand::Operate(AdminOperation::Balance)),
            _ => self.clock_skew_ms += self.rng.u64(..WRITE_LEASE.as_millis() as u64),
        }
    }

    fn drain_or_undo(&mut self, name: String) {
        if self.masters.log.machine().nodes().drain_states().contains_key(&name) {
            self.propose(DfsCommand::Operate(AdminOperation::Undrain(name)));
        } else if self.masters.log.machine().nodes().known().contains_key(&name) {
            self.propose(DfsCommand::Operate(AdminOperation::Drain(name)));
        }
    }

    pub(super) fn crash(&mut self, index: usize, until_ms: u64, loses_disk: bool) {
        if self.nodes[index].reporter.take().is_none() {
            return;
        }
        self.after(until_ms - self.now_ms, Event::Restart { node: index });
        let chunks: Vec<ChunkId> = self.nodes[index].disk.keys().copied().collect();
        if loses_disk && chunks.iter().all(|chunk| self.can_spare(*chunk)) {
            self.count("lost disk");
            self.nodes[index].disk.clear();
            self.nodes[index].saved = LastLeader::default();
            for chunk in chunks {
                self.oracle.replica_lost(index, chunk);
                self.oracle.node_noticed(index, chunk, until_ms);
            }
        }
    }

    fn rot(&mut self, index: usize) {
        let sound =
            self.nodes[index].disk.keys().filter(|chunk| self.nodes[index].holds(**chunk) && self.can_spare(**chunk));
        let sound: Vec<ChunkId> = sound.copied().collect();
        let Some(chunk) = self.rng.choice(sound) else { return };
        self.nodes[index].disk.insert(chunk, Stored::Rotten);
        self.oracle.replica_lost(index, chunk);
        // A reader may come upon it before the scrubber does.
        if let Some(leader) = self.masters.leader.as_mut().filter(|_| self.rng.bool()) {
            leader.suspect(chunk, &self.nodes[index].name);
        }
        let delay_ms = self.rng.u64(..3000);
        self.after(delay_ms, Event::Scrub { node: index, chunk });
    }

    /// Runs once the faults have ended: lets every lease and the trash expire, undoes the drains, and releases a master
    /// in safe mode.
    pub(super) fn recover(&mut self) {
        if self.now_ms <= FAULT_PHASE_MS + 1000 {
            self.clock_skew_ms += WRITE_LEASE.as_millis() as u64;
        }
        self.release();
        for name in Vec::from_iter(self.masters.log.machine().nodes().drain_states().keys().cloned()) {
            self.drain_or_undo(name);
        }
        self.after(1000, Event::Recover);
    }
}
