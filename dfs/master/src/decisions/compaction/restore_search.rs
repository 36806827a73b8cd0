//! After a restore, finding the bytes that compaction has moved since the backup, from the chunks' origin tables.
//!
//! A file is pointed at a compacted chunk if its own chunk is short of replicas and the compacted one has more. So even
//! a file whose old chunk lingers on one node gets the replicas that it had before the restore.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chunkmill_dfs_protocol::origin_table::{ExtentOrigin, OriginTable};
use chunkmill_dfs_state::{ChunkId, ChunkState, CompactionStep, DfsState, ExtentEdit, Relocation};

use super::{STEP_BUDGET, into_batches};

/// How many replicas of a chunk live nodes have. A greater value is safer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LiveCopies {
    pub good: usize,
    /// These count too, since most of a damaged replica can still be read.
    pub damaged: usize,
}

/// The origin tables that one leader has read, each with its length.
#[derive(Default)]
pub struct RestoreSearch {
    tables: BTreeMap<ChunkId, (u32, OriginTable)>,
}

/// A compacted chunk that has bytes of another.
struct Successor<'a> {
    chunk: ChunkId,
    copies: LiveCopies,
    origins: &'a [ExtentOrigin],
}

/// Each edit, with its file's number of replicas and of extents. The latter is the cost of applying the edit.
type Edits = Vec<(u8, ExtentEdit, usize)>;

impl RestoreSearch {
    pub fn has_read(&self, chunk: ChunkId) -> bool {
        self.tables.contains_key(&chunk)
    }

    pub fn learn(&mut self, dfs: &DfsState, chunk: ChunkId, (length, mut table): (u32, OriginTable)) {
        // Only these chunks are named by a file now, or can be later.
        table.narrow(|origin| {
            dfs.namespace().is_search_candidate(origin)
                || matches!(dfs.namespace().chunk_state(origin), ChunkState::Live { .. })
        });
        self.tables.insert(chunk, (length, table));
    }

    /// Returns the entries to log. It may look at every file, so the server calls it on another thread, with a
    /// snapshot.
    pub fn plan(&mut self, dfs: &DfsState, copies: impl Fn(ChunkId) -> LiveCopies) -> Vec<CompactionStep> {
        self.tables.retain(|chunk, _| dfs.namespace().is_search_candidate(*chunk));
        let successors = self.successors_of_short_chunks(dfs, copies);
        // This has a key for every chunk that a file may need, even if another chunk is better for now.
        let mut needed = BTreeMap::<ChunkId, Edits>::new();
        for (key, replicas, extents) in dfs.namespace().all_files().take_while(|_| !successors.is_empty()) {
            for extent in extents {
                let Some((own, successors)) = successors.get(&extent.chunk) else { continue };
                let found = successors.iter().filter_map(|one| Some((one, ExtentOrigin::find(one.origins, extent)?)));
                for (rank, (successor, position)) in found.enumerate() {
                    let edits = needed.entry(successor.chunk).or_default();
                    if rank == 0 && successor.copies > *own {
                        let offset = self.tables[&successor.chunk].0 + position;
                        let edit = ExtentEdit { file: key.clone(), old: vec![*extent], offset, crc: extent.crc };
                        edits.push((replicas, edit, extents.len()));
                    }
                }
            }
        }
        let is_useless =
            |chunk: &ChunkId| !needed.contains_key(chunk) && dfs.namespace().chunk_state(*chunk) == ChunkState::Foreign;
        let useless: Vec<ChunkId> = self.tables.keys().copied().filter(is_useless).collect();
        let mut steps: Vec<CompactionStep> =
            needed.into_iter().flat_map(|(chunk, edits)| self.adopt(chunk, edits)).collect();
        if let Some(search) = dfs.namespace().search_after_safe_mode() {
            steps.extend(
                useless.chunks(STEP_BUDGET).map(|chunks| CompactionStep::Discard { search, chunks: chunks.to_vec() }),
            );
        }
        steps
    }

    /// For each under-replicated live chunk that has successors: its own replicas, and its successors, best first.
    fn successors_of_short_chunks(
        &self,
        dfs: &DfsState,
        copies: impl Fn(ChunkId) -> LiveCopies,
    ) -> BTreeMap<ChunkId, (LiveCopies, Vec<Successor<'_>>)> {
        let mut short = BTreeMap::<ChunkId, (LiveCopies, Vec<Successor>)>::new();
        for (&chunk, (_, table)) in &self.tables {
            let its_copies = copies(chunk);
            for origins in table.by_chunk() {
                let old = origins[0].chunk;
                let ChunkState::Live { target, .. } = dfs.namespace().chunk_state(old) else { continue };
                let own = copies(old);
                if own.good < dfs.nodes().known().len().min(target.into()) {
                    let (_, successors) = short.entry(old).or_insert((own, Vec::new()));
                    successors.push(Successor { chunk, copies: its_copies, origins });
                }
            }
        }
        for (_, successors) in short.values_mut() {
            successors.sort_by_key(|successor| Reverse((successor.copies, successor.chunk)));
        }
        short
    }

    fn adopt(&self, chunk: ChunkId, mut edits: Edits) -> impl Iterator<Item = CompactionStep> {
        let (table_length, table) = &self.tables[&chunk];
        let (table_length, length) = (*table_length, table_length + table.data_length());
        // The file that asks for the most replicas comes first, so that no replica seems excess between two entries.
        edits.sort_by_key(|(replicas, ..)| Reverse(*replicas));
        let batches = into_batches(edits.into_iter().map(|(_, edit, weight)| (edit, weight)));
        batches.into_iter().map(move |edits| CompactionStep::Adopt(Relocation { chunk, length, table_length, edits }))
    }
}
