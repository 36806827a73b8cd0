//! A backup's files are found again, wherever compaction has moved their bytes.

use chunkmill_dfs_protocol::origin_table::OriginTable;
use chunkmill_dfs_state::{Change, ChunkId, ChunkState, CompactionStep, DfsCommand, DfsState, NodeAddress, Refusal};

use super::world::{Contents, HOUR_MS, World, at, mostly_removed};
use crate::decisions::compaction::{LiveCopies, RestoreSearch};

impl World {
    /// Deletes the dead chunks, and goes back to a backup.
    fn restore(&mut self, backup: &DfsState) {
        self.disk.retain(|chunk, _| self.dfs.namespace().chunk_state(*chunk) != ChunkState::Dead);
        self.dfs = backup.clone();
        (self.context.era, self.context.generation) = (self.context.era + 1, self.context.generation + 1);
        let node = NodeAddress::new("node", "rack", ([127, 0, 0, 1], 1).into());
        self.apply(DfsCommand::RegisterNode(node)).unwrap();
        for chunk in Vec::from_iter(self.disk.keys().copied()) {
            self.apply(DfsCommand::NoteForeignMark(chunk.write().0)).unwrap();
        }
    }

    /// One pass of a new leader's search, over the chunks on nodes that are up.
    fn search(&self, is_up: impl Fn(ChunkId) -> bool) -> Vec<CompactionStep> {
        let mut search = RestoreSearch::default();
        for (&chunk, bytes) in
            self.disk.iter().filter(|(chunk, _)| self.dfs.namespace().is_search_candidate(**chunk) && is_up(**chunk))
        {
            search.learn(&self.dfs, chunk, OriginTable::decode(bytes).unwrap());
        }
        let copies = |chunk| LiveCopies { good: (self.disk.contains_key(&chunk) && is_up(chunk)).into(), damaged: 0 };
        search.plan(&self.dfs, copies)
    }
}

#[test]
fn every_file_that_has_kept_its_bytes_since_a_backup_comes_back_after_any_number_of_compactions() {
    let mut recovered = 0;
    for seed in 0..30 {
        let (mut world, mut model) = (World::new(seed), Contents::new());
        (0..40).for_each(|_| world.mutate(&mut model));
        if seed % 2 == 0 {
            world.compact_fully();
        }
        let (backup, mut unchanged) = (world.dfs.clone(), model.clone());
        for _ in 0..8 {
            world.mutate(&mut model);
            unchanged.retain(|name, old| model.get(name).is_some_and(|bytes| bytes.starts_with(old)));
            world.context.time_ms += 25 * HOUR_MS;
            world.compact_fully();
        }
        world.restore(&backup);
        let read = |world: &World, name| world.read(&world.files(&at(&format!("/t{name}")))[0].extents);
        recovered += unchanged.keys().filter(|name| read(&world, *name).is_none()).count();
        world.search(|_| true).into_iter().for_each(|step| world.take(step));
        world.change(Change::Release).unwrap();
        world.search(|_| true).into_iter().for_each(|step| world.take(step));
        assert!(world.disk.keys().all(|chunk| world.dfs.namespace().chunk_state(*chunk) != ChunkState::Foreign));
        unchanged.iter().for_each(|(name, bytes)| assert_eq!(read(&world, name).as_ref(), Some(bytes), "{name}"));
    }
    assert!(recovered > 30, "only {recovered} files had been moved");
}

#[test]
fn a_release_keeps_a_compacted_chunk_until_its_table_shows_that_no_file_needs_it() {
    let mut world = mostly_removed();
    let (backup, contents) = (world.dfs.clone(), world.contents("/t"));
    world.compact_fully();
    (0..5).for_each(|_| drop(world.append("/later", b"record")));
    world.compact_fully();
    let [needed, useless] = ["/t", "/later"].map(|path| world.files(&at(path))[0].extents[0].chunk);
    world.restore(&backup);
    assert!(world.search(|chunk| chunk != needed).is_empty(), "nothing is given up in safe mode");
    world.change(Change::Release).unwrap();

    let discard = world.search(|chunk| chunk != needed).remove(0);
    world.take(discard.clone());
    assert_eq!(
        [needed, useless].map(|chunk| world.dfs.namespace().chunk_state(chunk)),
        [ChunkState::Foreign, ChunkState::Dead]
    );
    world.search(|_| true).into_iter().for_each(|step| world.take(step));
    assert_eq!((world.contents("/t"), world.stored_bytes()), (contents, 36));

    world.restore(&world.dfs.clone());
    world.change(Change::Release).unwrap();
    assert_eq!(world.apply(DfsCommand::Compact(discard)), Err(Refusal::SafeMode), "it was planned for another search");
}
