//! The invariants, checked against the simulated disks and an independent record of what clients were told.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_dfs::ChunkId;
use chunkmill_dfs_master::NodeEvent;
use chunkmill_dfs_state::{ChunkState, DfsAnswer, Uptime, WRITE_LEASE};

use super::clients::ClientRequest;
use super::files::Files;
use super::master::LINGER_MS;
use super::node::{Node, Stored, index_at};
use super::{Checked, LONGEST_DELAY_MS, World};

/// A replica that a fault destroyed. The master may count on it until it has been told.
struct Loss {
    node: usize,
    chunk: ChunkId,
    noticed_ms: Option<u64>,
    told_ms: Option<u64>,
}

#[derive(Default)]
pub(super) struct Oracle {
    pub files: Files,
    answers: BTreeMap<u64, DfsAnswer>,
    /// For each chunk, every target replica count that it has had, and from when.
    targets: BTreeMap<ChunkId, Vec<(u64, Option<u8>)>>,
    losses: Vec<Loss>,
    /// The incarnation of each node that the leader has announced as up.
    announced: BTreeMap<String, u64>,
    /// Chunks that a backup refers to but that had rightly been deleted before it was restored.
    written_off: BTreeSet<ChunkId>,
    pub was_rolled_back: bool,
    /// The cluster has been restored from a backup, and has not yet left safe mode.
    pub is_restored: bool,
    /// When a node last made a leader that was deleting chunks enter safe mode.
    pub safe_mode_entered_ms: Option<u64>,
    namespace_changed: bool,
    changed_on_disk: Vec<ChunkId>,
}

impl Oracle {
    pub fn namespace_changed(&mut self) {
        self.namespace_changed = true;
    }

    pub fn disk_changed(&mut self, chunk: ChunkId) {
        self.changed_on_disk.push(chunk);
    }

    pub fn leader_changed(&mut self) {
        self.announced.clear();
    }

    pub fn replica_lost(&mut self, node: usize, chunk: ChunkId) {
        self.losses.push(Loss { node, chunk, noticed_ms: None, told_ms: None });
        self.disk_changed(chunk);
    }

    pub fn has_lost(&self, node: usize, chunk: ChunkId) -> bool {
        self.losses.iter().any(|loss| (loss.node, loss.chunk) == (node, chunk))
    }

    pub fn node_noticed(&mut self, node: usize, chunk: ChunkId, now_ms: u64) {
        for loss in self.losses.iter_mut().filter(|loss| (loss.node, loss.chunk) == (node, chunk)) {
            loss.noticed_ms.get_or_insert(now_ms);
        }
    }

    /// Records that the leader has learnt all that `node` knew at `sent_ms`.
    pub fn leader_told(&mut self, node: usize, sent_ms: u64, now_ms: u64) {
        let known =
            |loss: &&mut Loss| loss.node == node && loss.noticed_ms.is_some_and(|noticed_ms| noticed_ms < sent_ms);
        for loss in self.losses.iter_mut().filter(known) {
            loss.told_ms.get_or_insert(now_ms);
        }
    }

    fn losses_untold_at(&self, chunk: ChunkId, time_ms: u64) -> usize {
        self.losses
            .iter()
            .filter(|loss| loss.chunk == chunk && loss.told_ms.is_none_or(|told_ms| told_ms >= time_ms))
            .count()
    }

    fn targets_since(&self, chunk: ChunkId, time_ms: u64) -> impl Iterator<Item = u8> {
        let history = &self.targets[&chunk];
        let since = history.partition_point(|(from_ms, _)| *from_ms < time_ms).saturating_sub(1);
        history[since..].iter().filter_map(|(_, target)| *target)
    }

    fn has_lived_since(&self, chunk: ChunkId, time_ms: u64) -> bool {
        self.targets_since(chunk, time_ms).next().is_some()
    }

    pub fn chunk_written(&mut self, chunk: ChunkId) {
        self.targets.entry(chunk).or_default();
    }

    pub fn rolled_back(&mut self, files: Files, is_restore: bool, nodes: &[Node]) {
        self.files = files;
        self.written_off.extend(self.targets.keys().filter(|chunk| !nodes.iter().any(|node| node.holds(**chunk))));
        (self.was_rolled_back, self.is_restored, self.namespace_changed) = (true, is_restore, true);
    }

    /// Returns whether this was a repeat.
    pub fn answered(&mut self, request: &ClientRequest, answer: &DfsAnswer) -> Result<bool, String> {
        self.namespace_changed = true;
        match self.answers.insert(request.number, answer.clone()) {
            Some(first) if first != *answer => Err(format!("a repeat got {answer:?} after {first:?}")),
            first => Ok(first.is_some()),
        }
    }

    fn check_announcement(&mut self, event: &NodeEvent) -> Checked {
        let in_order = match event {
            NodeEvent::Up { node, incarnation } => self.announced.insert(node.name.clone(), *incarnation).is_none(),
            NodeEvent::Dead { name, incarnation } => self.announced.remove(name).unwrap_or(0) == *incarnation,
            NodeEvent::Payload { name, incarnation, .. } => self.announced.get(name) == Some(incarnation),
        };
        if in_order { Ok(()) } else { Err(format!("{event:?} was announced out of turn")) }
    }
}

fn target(fate: ChunkState) -> Option<u8> {
    if let ChunkState::Live { target, .. } = fate { Some(target) } else { None }
}

impl World {
    pub(super) fn holders(&self, chunk: ChunkId) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(move |&node| self.nodes[node].holds(chunk))
    }

    /// Whether a fault may destroy one replica and the master must still be able to save the chunk.
    pub(super) fn can_spare(&self, chunk: ChunkId) -> bool {
        let oldest_order_ms = self.now_ms.saturating_sub(LINGER_MS + 3 * LONGEST_DELAY_MS);
        let is_fragile = self.holders(chunk).count() < 2 || self.oracle.losses_untold_at(chunk, oldest_order_ms) > 0;
        !is_fragile || (self.namespace().chunk_state(chunk) == ChunkState::Dead && self.backups.is_empty())
    }

    /// Runs after every event, over whatever that event changed.
    pub(super) fn check_invariants(&mut self) -> Checked {
        for event in self.masters.leader.as_mut().map(|leader| leader.take_events()).unwrap_or_default() {
            self.oracle.check_announcement(&event)?;
        }
        if self.oracle.is_restored && self.masters.leader.is_some() && !self.namespace().in_safe_mode() {
            return Err("a restored master is not in safe mode".to_owned());
        }
        let mut chunks = std::mem::take(&mut self.oracle.changed_on_disk);
        if std::mem::take(&mut self.oracle.namespace_changed) {
            self.check_files()?;
            self.check_quota_use()?;
            for (chunk, history) in &mut self.oracle.targets {
                let target = target(self.masters.log.machine().namespace().chunk_state(*chunk));
                if history.last().is_none_or(|(_, last)| *last != target) {
                    history.push((self.now_ms, target));
                    chunks.push(*chunk);
                }
            }
        }
        chunks.retain(|chunk| self.holders(*chunk).next().is_none() && !self.oracle.written_off.contains(chunk));
        match chunks.into_iter().find(|chunk| target(self.namespace().chunk_state(*chunk)).is_some()) {
            Some(chunk) => Err(format!("the acknowledged chunk {chunk} has no sound replica")),
            None => Ok(()),
        }
    }

    /// Checks a deletion against what its leader could know at `informed_ms`.
    pub(super) fn check_deletion(&mut self, node: usize, chunk: ChunkId, informed_ms: u64) -> Checked {
        let stored = self.nodes[node].disk.get(&chunk).copied();
        self.oracle.node_noticed(node, chunk, self.now_ms);
        match self.namespace().chunk_state(chunk) {
            // It was dead when this command was sent, and the leader has not counted on the replica since.
            _ if chunk.is_compacted() && self.oracle.safe_mode_entered_ms >= Some(informed_ms) => {}
            ChunkState::Dead => self.count(if self.oracle.targets[&chunk].iter().any(|(_, target)| target.is_some()) {
                "removed chunk deleted"
            } else {
                "orphan deleted"
            }),
            ChunkState::Live { target, .. } => {
                self.count(if stored == Some(Stored::Quarantined) { "quarantined deleted" } else { "trim" });
                let least = self.oracle.targets_since(chunk, informed_ms).min().unwrap_or(target);
                let others = self.holders(chunk).filter(|holder| *holder != node).count();
                if others + self.oracle.losses_untold_at(chunk, informed_ms) < least.into() {
                    return Err(format!("node-{node} deletes {chunk}, leaving {others} of {least} copies"));
                }
            }
            // This surplus replica was trimmed while the chunk was live. Now only the search after a
            // restore keeps the chunk.
            ChunkState::Foreign
                if self.namespace().is_search_candidate(chunk) && self.oracle.has_lived_since(chunk, informed_ms) => {}
            fate => return Err(format!("node-{node} deletes {chunk}, which is {fate:?}")),
        }
        Ok(())
    }

    /// Checks that every chunk has exactly its replicas, on two racks, that the disks hold nothing else, and that the
    /// leader knows every location.
    pub(super) fn check_settled(&self) -> Checked {
        let (dfs, leader) = (self.masters.log.machine(), self.masters.leader.as_ref().ok_or("there is no leader")?);
        // By then every hold has expired, but compaction's record of moved bytes has not.
        let soon = Uptime(self.wall_ms()) + 10 * WRITE_LEASE;
        if dfs.namespace().in_safe_mode() || dfs.namespace().needs_sweep(soon) {
            return Err("the master is in safe mode or has holds left".to_owned());
        }
        if !self.masters.compactor.is_idle() || (dfs.namespace().is_searching() && leader.health(dfs).missing == 0) {
            return Err("compaction or the search goes on".to_owned());
        }
        let spans_racks =
            |nodes: &[usize]| nodes.iter().any(|node| self.nodes[*node].rack != self.nodes[nodes[0]].rack);
        let on_disk = self.nodes.iter().flat_map(|node| node.disk.iter().map(move |replica| (node, replica)));
        for (node, (chunk, stored)) in on_disk.filter(|(_, (chunk, _))| !self.oracle.written_off.contains(chunk)) {
            let (fate, holders) = (dfs.namespace().chunk_state(*chunk), Vec::from_iter(self.holders(*chunk)));
            // A chunk that cannot be read is kept for as long as any is missing.
            if holders.is_empty() && fate == ChunkState::Foreign && dfs.namespace().is_search_candidate(*chunk) {
                continue;
            }
            let mut located: Vec<usize> = leader.holders(*chunk).iter().map(|node| index_at(node.address)).collect();
            located.sort_unstable();
            let is_spread = spans_racks(&holders) || !spans_racks(&[0, 1]);
            if *stored != Stored::Sound || target(fate) != Some(holders.len() as u8) || !is_spread || located != holders
            {
                return Err(format!(
                    "{chunk} is {fate:?}, {stored:?} on {}, sound on {holders:?}, located on {located:?}",
                    node.name
                ));
            }
        }
        let is_missing = |chunk: &&ChunkId| {
            target(dfs.namespace().chunk_state(**chunk)).is_some() && self.holders(**chunk).next().is_none()
        };
        let (health, missing) = (leader.health(dfs), self.oracle.targets.keys().filter(is_missing).count());
        if health.complete && health.under_replicated == 0 && health.missing == missing as u64 {
            Ok(())
        } else {
            Err(format!("{missing} chunks are missing, and the leader says {health:?}"))
        }
    }
}
