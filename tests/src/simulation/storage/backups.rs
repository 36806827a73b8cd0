//! Takes and restores backups. A restore must bring back every file whose bytes have not changed since the backup.

use std::collections::BTreeSet;

use chunkmill_dfs::{DfsPath, FileDescription};
use chunkmill_dfs_state::{Change, DfsCommand};

use super::files::Files;
use super::log::Log;
use super::{Checked, Event, World};

struct TakenBackup {
    snapshot: Vec<u8>,
    files: Files,
    /// The files that were readable, or expected to come back, at the backup, and have at most been appended to since.
    unchanged: BTreeSet<DfsPath>,
}

#[derive(Default)]
pub(super) struct Backups {
    /// The backups that the present log descends from, oldest first.
    taken: Vec<TakenBackup>,
    /// The files that the last restore must bring back, unless they have been changed after it.
    expected: BTreeSet<DfsPath>,
    /// The administrator does not end safe mode before this time.
    release_ms: u64,
}

impl Backups {
    pub fn is_empty(&self) -> bool {
        self.taken.is_empty()
    }

    pub fn note_change(&mut self, path: &DfsPath) {
        self.expected.remove(path);
        for backup in &mut self.taken {
            backup.unchanged.remove(path);
        }
    }
}

impl World {
    fn is_whole(&self, file: &FileDescription) -> bool {
        file.extents.iter().all(|extent| self.holders(extent.chunk).next().is_some())
    }

    pub(super) fn back_up(&mut self) {
        let whole = self.described_files().into_iter().filter(|file| self.is_whole(file)).map(|file| file.path);
        let unchanged = whole.chain(self.backups.expected.iter().cloned()).collect();
        let (snapshot, files) = (self.masters.log.take_snapshot(), self.oracle.files.clone());
        self.backups.taken.push(TakenBackup { snapshot, files, unchanged });
    }

    /// Starts the masters from a backup: by restoring it, or by mistaking an old copy of their folder for the latest.
    pub(super) fn roll_back(&mut self) -> Checked {
        if self.masters.leader.is_none() || self.backups.is_empty() {
            return Ok(());
        }
        self.masters.log.check_replays()?;
        let is_restore = self.rng.bool();
        let index = if self.rng.bool() { 0 } else { self.rng.usize(..self.backups.taken.len()) };
        let TakenBackup { snapshot, files, unchanged } = self.backups.taken.split_off(index).swap_remove(0);
        self.count(if is_restore { "restore" } else { "old copy" });
        self.depose(false);
        self.masters.log = Log::resume(&snapshot, is_restore)?;
        self.backups.expected = unchanged;
        self.oracle.rolled_back(files, is_restore, &self.nodes);
        if self.check_expected_files().is_err() {
            self.count("backup older than a compaction");
        }
        self.event_queue
            .retain(|event| !matches!(event, Event::Request { .. } | Event::WriteStep(_) | Event::Reply { .. }));
        if self.rng.bool() {
            self.hide_a_compacted_chunk();
        }
        // The administrator may or may not wait long enough for the nodes.
        let delay_ms = self.rng.u64(..7000);
        self.backups.release_ms = self.now_ms + delay_ms;
        self.after(delay_ms, Event::Release);
        Ok(())
    }

    /// Picks a compacted chunk that the restored state does not know, and takes down every node that holds it for
    /// longer than a new leader waits.
    fn hide_a_compacted_chunk(&mut self) {
        let stored = self.nodes.iter().flat_map(|node| node.disk.keys().copied());
        let unknown = stored.filter(|chunk| chunk.is_compacted() && !self.namespace().has_issued(*chunk));
        let Some(chunk) = self.rng.choice(Vec::from_iter(unknown)) else { return };
        for node in Vec::from_iter(self.holders(chunk)) {
            let until_ms = self.now_ms + self.rng.u64(4000..12_000);
            self.crash(node, until_ms, false);
        }
    }

    pub(super) fn release(&mut self) {
        if self.namespace().in_safe_mode() && self.masters.leader.is_some() && self.now_ms >= self.backups.release_ms {
            self.count(if self.check_expected_files().is_ok() { "release" } else { "release with files to find" });
            self.oracle.is_restored = false;
            self.propose(DfsCommand::Change { caller: "admin".into(), change: Change::Release });
        }
    }

    pub(super) fn check_expected_files(&self) -> Checked {
        let is_lost = |file: &FileDescription| self.backups.expected.contains(&file.path) && !self.is_whole(file);
        match self.described_files().into_iter().find(is_lost) {
            Some(file) => Err(format!("{} was unchanged since the backup, and has not come back", file.path)),
            None => Ok(()),
        }
    }
}
