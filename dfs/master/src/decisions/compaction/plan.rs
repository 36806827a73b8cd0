//! Chooses what to compact. A plan looks at every file, so the server makes it on another thread, from a snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use chunkmill_dfs_protocol::RewriteCommand;
use chunkmill_dfs_protocol::transfer::MAX_CHUNK_BYTES;
use chunkmill_dfs_state::{
    ChunkId, ChunkState, CompactionStep, DfsState, Extent, ExtentEdit, FileKey, Namespace, Relocation, Usage, WriteId,
};

use super::{STEP_BUDGET, into_batches};

/// A chunk is rewritten once less than this share of it is live, which keeps disk use well under twice the live bytes.
const LIVE_PERCENT: u64 = 60;
/// An extent is tiny below this length, or below a quarter of `chunk-size`.
const TINY_BYTES: u32 = 4 << 20;
const FEWEST_MERGED: usize = 4;
/// Rewriting this much costs no more than rewriting a byte.
const CHEAP_BYTES: u64 = 64 << 10;
/// A plan takes no more merges, or no more moves, past these sizes, so that neither kind waits long for the other.
/// Unit tests have tiny chunks.
const PLAN_BYTES: u64 = if cfg!(test) { 4 << 10 } else { 1 << 30 };
const PLAN_EXTENTS: usize = 1 << 18;
/// Keeps the command for one chunk small, and quick to execute.
const SOURCES_PER_CHUNK: usize = 1 << 16;
/// Limits on the data that goes into one new chunk, and on the origin tables of the chunks that it comes from. They
/// leave ample space for the new table, whose length only the copying node learns.
const DATA_BYTES: u32 = MAX_CHUNK_BYTES / 2;
const INHERITED_BYTES: u64 = MAX_CHUNK_BYTES as u64 / 8;
/// The limit on the data of a chunk that is made of an upload's parts. They inherit no origin table, so the new one
/// has only an entry for each, of six numbers of up to ten bytes.
const JOINED_BYTES: u32 = MAX_CHUNK_BYTES - 64 * STEP_BUDGET as u32;

/// The new chunks that one round of compaction is to write.
#[derive(Default)]
pub struct CompactionPlan {
    pub rewrites: Vec<Rewrite>,
    /// Some work was left out, because a chunk cannot be moved now.
    pub is_blocked: bool,
}

/// One new chunk.
pub struct Rewrite {
    pub replicas: u8,
    /// The length of the data, without the origin table.
    pub length: u32,
    groups: Vec<(Vec<Extent>, ReferringFiles)>,
    /// The lengths of the sources' origin tables.
    tables: BTreeMap<ChunkId, u32>,
}

/// The files that share one run of consecutive extents, which is to become a single extent.
#[derive(Default)]
struct ReferringFiles {
    /// The most replicas that any of the files asks for.
    replicas: u8,
    /// Each file with its number of extents, which is the cost of editing it. The first asks for the most replicas, so
    /// that the new chunk never seems over-replicated between two log entries.
    files: Vec<(FileKey, usize)>,
}

/// Runs of extents, each with the files that refer to it. Thus files that share extents still share them afterwards,
/// and neighbours in a chunk stay neighbours.
type ExtentGroups = BTreeMap<Vec<Extent>, ReferringFiles>;

#[derive(Default)]
struct PlanSize {
    bytes: u64,
    extents: usize,
}

impl PlanSize {
    /// Counts the work towards the plan, and returns false if the plan was full already.
    fn admit(&mut self, bytes: u64, extents: usize) -> bool {
        let has_space = self.bytes < PLAN_BYTES && self.extents < PLAN_EXTENTS;
        (self.bytes, self.extents) = (self.bytes + bytes, self.extents + extents);
        has_space
    }
}

/// The origin tables that a run of extents inherits from its chunks. Neighbours in one chunk share theirs.
#[derive(Clone, Copy, Default)]
struct InheritedOrigins {
    bytes: u64,
    last: Option<ChunkId>,
}

impl InheritedOrigins {
    fn add(&mut self, extent: &Extent, table_length: impl Fn(ChunkId) -> u32) {
        if self.last.replace(extent.chunk) != Some(extent.chunk) {
            self.bytes += u64::from(table_length(extent.chunk));
        }
    }
}

/// Plans the rewrites that are most worth doing. Once they are done, another plan may find more.
///
/// Files share a new chunk only up to `max_bytes` bytes.
pub fn plan_compaction(dfs: &DfsState, max_bytes: u32, can_move: impl Fn(ChunkId) -> bool) -> CompactionPlan {
    let mut plan = CompactionPlan::default();
    if dfs.namespace().in_safe_mode() {
        return plan;
    }
    let mut can_move = |chunk| {
        let can_move = can_move(chunk) && !dfs.namespace().is_in_v1_backup(chunk);
        plan.is_blocked |= !can_move;
        can_move
    };
    let table_length = |chunk| dfs.namespace().chunks().table_length(chunk);
    let longest_run = dfs.settings().chunk_size;
    let sparse = chunks_to_empty(dfs.namespace(), &mut can_move);

    let (mut merged, mut moved, mut load) = (ExtentGroups::new(), ExtentGroups::new(), PlanSize::default());
    let (mut joined, mut lacks_space) = (ExtentGroups::new(), false);
    for file @ (key, _, extents) in dfs.namespace().movable_files() {
        let mut runs = joinable(extents, longest_run);
        let groups = if !runs.is_empty() && dfs.namespace().is_multipart(key) {
            // A run waits whole, since a shorter one would leave a short chunk for good.
            runs.retain(|run| {
                let fits = Extent::length_of(&extents[run.clone()]) <= u64::from(max_bytes);
                lacks_space |= !fits;
                fits && extents[run.clone()].iter().all(|extent| can_move(extent.chunk))
            });
            &mut joined
        } else {
            runs = mergeable(extents, longest_run, table_length, &mut can_move);
            &mut merged
        };
        // A copy's run costs nothing more, and in a later plan it would get a chunk of its own.
        runs.retain(|run| {
            let run = &extents[run.clone()];
            groups.contains_key(run) || load.admit(Extent::length_of(run), run.len())
        });
        runs.iter().for_each(|run| enter(groups, &extents[run.clone()], file));
        for (index, extent) in extents.iter().enumerate().filter(|(_, extent)| sparse.contains(&extent.chunk)) {
            if dfs.namespace().chunks().is_part(extent) && !runs.iter().any(|run| run.contains(&index)) {
                enter(&mut moved, &[*extent], file);
            }
        }
    }
    // Merged extents get chunks of their own: they will be merged again, which would leave holes among other files.
    // A run of parts shares its chunk with nothing, so that removing the object frees it.
    let shared_bytes = max_bytes.min(DATA_BYTES);
    let kinds = [(merged, shared_bytes), (moved, shared_bytes), (joined, 0)];
    plan.rewrites = kinds.into_iter().flat_map(|(groups, limit)| fill_chunks(groups, limit, table_length)).collect();
    plan.is_blocked |= lacks_space;
    plan
}

/// A chunk that is mostly dead bytes. The one with the smallest live share sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SparseChunk {
    live_percent: u64,
    chunk: ChunkId,
    live_bytes: u64,
    dead_bytes: u64,
    references: usize,
}

/// Bytes that files share count once.
fn sparse_chunks(namespace: &Namespace) -> impl Iterator<Item = SparseChunk> {
    let mut parts = BTreeMap::<ChunkId, Vec<(u32, u32)>>::new();
    let extents = namespace.movable_files().flat_map(|(.., extents)| extents);
    for extent in extents.filter(|extent| namespace.chunks().is_part(extent)) {
        parts.entry(extent.chunk).or_default().push((extent.offset, extent.length));
    }
    parts.into_iter().filter_map(|(chunk, mut parts)| {
        let ChunkState::Live { length, .. } = namespace.chunk_state(chunk) else { return None };
        let (references, data_bytes) = (parts.len(), u64::from(length - namespace.chunks().table_length(chunk)));
        parts.sort_unstable();
        parts.dedup();
        let live_bytes: u64 = parts.iter().map(|&(_, length)| u64::from(length)).sum();
        let (live_percent, dead_bytes) = (live_bytes * 100 / data_bytes, data_bytes.saturating_sub(live_bytes));
        (live_percent < LIVE_PERCENT).then_some(SparseChunk { live_percent, chunk, live_bytes, dead_bytes, references })
    })
}

/// All the mostly dead chunks that can be moved, or the emptiest of them if there are many.
fn chunks_to_empty(namespace: &Namespace, mut can_move: impl FnMut(ChunkId) -> bool) -> BTreeSet<ChunkId> {
    let mut sparse = Vec::from_iter(sparse_chunks(namespace).filter(|sparse| can_move(sparse.chunk)));
    sparse.sort_unstable();
    let mut load = PlanSize::default();
    let chosen = sparse.into_iter().take_while(|sparse| load.admit(sparse.live_bytes, sparse.references));
    chosen.map(|sparse| sparse.chunk).collect()
}

/// The bytes that compaction would free if the backup from before an upgrade did not have to stay restorable. Each
/// chunk counts as a file.
pub fn held_for_downgrade(namespace: &Namespace) -> Usage {
    let mut held = Usage::default();
    if namespace.has_v1_backup() {
        for sparse in sparse_chunks(namespace).filter(|sparse| namespace.is_in_v1_backup(sparse.chunk)) {
            held.files += 1;
            held.bytes += sparse.dead_bytes;
        }
    }
    held
}

fn enter(groups: &mut ExtentGroups, extents: &[Extent], (key, replicas, all): (&FileKey, u8, &[Extent])) {
    let users = groups.entry(extents.to_vec()).or_default();
    let place = if replicas > users.replicas { 0 } else { users.files.len() };
    users.files.insert(place, (key.clone(), all.len()));
    users.replicas = users.replicas.max(replicas);
}

/// The runs of a file's extents that are worth merging. An extent is merged only if the result is at least twice its
/// size, so each byte is rewritten only a few times, however the file grows.
fn mergeable(
    extents: &[Extent],
    chunk_size: u32,
    table_length: impl Fn(ChunkId) -> u32,
    mut can_move: impl FnMut(ChunkId) -> bool,
) -> Vec<Range<usize>> {
    let (mut runs, mut start) = (Vec::new(), 0);
    while start + FEWEST_MERGED <= extents.len() {
        let (mut bytes, mut inherited) = (0, InheritedOrigins::default());
        let fits = |extent: &&Extent| {
            bytes += extent.length;
            inherited.add(extent, &table_length);
            let has_space = bytes <= chunk_size.min(DATA_BYTES) && inherited.bytes <= INHERITED_BYTES;
            extent.length < TINY_BYTES.min(chunk_size / 4) && has_space && can_move(extent.chunk)
        };
        let end = start + extents[start..].iter().take(STEP_BUDGET).take_while(fits).count();
        let mut bytes = Extent::length_of(&extents[start..end]);
        while start < end && bytes > CHEAP_BYTES && u64::from(extents[start].length) * 2 > bytes {
            bytes -= u64::from(extents[start].length);
            start += 1;
        }
        if end - start >= FEWEST_MERGED {
            runs.push(start..end);
        }
        start = end.max(start + 1);
    }
    runs
}

/// The runs of a multipart object's extents that are each to fill a chunk. Only extents of at most half a chunk that
/// have never been compacted take part, so no byte is copied twice for this.
fn joinable(extents: &[Extent], chunk_size: u32) -> Vec<Range<usize>> {
    let (mut runs, mut start, limit) = (Vec::new(), 0, chunk_size.min(JOINED_BYTES));
    while start + 1 < extents.len() {
        let mut bytes = 0;
        let fits = |extent: &&Extent| {
            bytes += u64::from(extent.length);
            !extent.chunk.is_compacted() && extent.length <= limit / 2 && bytes <= u64::from(limit)
        };
        let end = start + extents[start..].iter().take(STEP_BUDGET).take_while(fits).count();
        if end - start > 1 {
            runs.push(start..end);
        }
        start = end.max(start + 1);
    }
    runs
}

/// Packs the groups into new chunks. A chunk gets as many replicas as any of its files asks for, so only groups that
/// ask for the same number share a chunk.
fn fill_chunks(groups: ExtentGroups, max_bytes: u32, table_length: impl Fn(ChunkId) -> u32) -> Vec<Rewrite> {
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, users)| users.replicas);
    let (mut rewrites, mut sources, mut inherited) = (Vec::<Rewrite>::new(), 0, InheritedOrigins::default());
    for (extents, users) in groups {
        let (replicas, length) = (users.replicas, Extent::length_of(&extents) as u32);
        sources += extents.len();
        extents.iter().for_each(|extent| inherited.add(extent, &table_length));
        let is_small = sources <= SOURCES_PER_CHUNK && inherited.bytes <= INHERITED_BYTES;
        match rewrites.last_mut() {
            Some(last) if last.replicas == replicas && last.length + length <= max_bytes && is_small => {
                last.length += length;
                last.groups.push((extents, users));
            }
            _ => {
                (sources, inherited) = (extents.len(), InheritedOrigins::default());
                extents.iter().for_each(|extent| inherited.add(extent, &table_length));
                rewrites.push(Rewrite { replicas, length, groups: vec![(extents, users)], tables: BTreeMap::new() });
            }
        }
    }
    for rewrite in &mut rewrites {
        let tables = rewrite.sources().into_iter().map(|source| (source.chunk, table_length(source.chunk)));
        rewrite.tables = tables.filter(|&(_, length)| length > 0).collect();
    }
    rewrites
}

impl Rewrite {
    /// What the new chunk is made of, in order.
    pub fn sources(&self) -> Vec<Extent> {
        self.groups.iter().flat_map(|(extents, _)| extents).copied().collect()
    }

    /// The command for the node that writes the chunk, once `write` has been opened for it.
    pub fn command(&self, write: WriteId) -> RewriteCommand {
        let (sources, tables) = (self.sources(), self.tables.clone());
        RewriteCommand { chunk: write.compacted_chunk(), replicas: self.replicas, sources, tables }
    }

    /// The entries to log once the sources have been copied into `chunk`, after an origin table of this length.
    pub fn into_steps(self, chunk: ChunkId, table_length: u32) -> Vec<CompactionStep> {
        let (mut edits, mut offset) = (Vec::new(), table_length);
        for (old, users) in self.groups {
            let crc = Extent::checksum_of(&old);
            let edit = |(file, weight)| (ExtentEdit { file, old: old.clone(), offset, crc }, weight);
            edits.extend(users.files.into_iter().map(edit));
            offset += Extent::length_of(&old) as u32;
        }
        let step = |edits| CompactionStep::Relocate(Relocation { chunk, length: offset, table_length, edits });
        into_batches(edits).into_iter().map(step).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(lengths: &[u32], unreadable: u128) -> Vec<(usize, usize)> {
        let extent = |(id, &length)| Extent::new(ChunkId::from_u128(id), 0, length, 0);
        let extents: Vec<_> = (1..).zip(lengths).map(extent).collect();
        let runs = mergeable(&extents, 1 << 20, |_| 0, |chunk| chunk.to_u128() != unreadable);
        runs.into_iter().map(|run| (run.start, run.end)).collect()
    }

    #[test]
    fn only_readable_runs_of_tiny_extents_are_merged_and_a_large_one_waits_until_it_can_double() {
        const K: u32 = 1024;
        assert_eq!(runs(&[9, 9, 9], 0), []);
        assert_eq!(runs(&[9, 9, 9, 9, 256 * K, 9, 9, 9, 9, 9], 0), [(0, 4), (5, 10)]);
        assert_eq!(runs(&[9, 9, 9, 9, 9, 9, 9], 3), [(3, 7)]);
        assert_eq!(runs(&[60 * K, 9, 9, 9], 0), [(0, 4)]);
        assert_eq!(runs(&[200 * K, 9, 9, 9], 0), []);
        assert_eq!(runs(&[200 * K, 9, 9, 9, 9], 0), [(1, 5)]);
        assert_eq!(runs(&[200 * K, 100 * K, 60 * K, 40 * K], 0), [(0, 4)]);
        assert_eq!(runs(&[250 * K; 9], 0), [(0, 4), (4, 8)]);
    }

    #[test]
    fn parts_fill_a_chunk_as_far_as_its_origin_table_allows() {
        let joined = |mebibytes: &[u32]| {
            let extents =
                Vec::from_iter(mebibytes.iter().map(|size| Extent::new(ChunkId::from_u128(1), 0, size << 20, 0)));
            Vec::from_iter(joinable(&extents, MAX_CHUNK_BYTES).into_iter().map(|run| (run.start, run.end)))
        };
        assert_eq!(joined(&[10; 14]), [(0, 6), (6, 12), (12, 14)]);
        assert_eq!(joined(&[16; 7]), [(0, 3), (3, 6)]);
        assert_eq!(joined(&[64, 36, 64, 6, 50, 3]), []);
        assert_eq!(joined(&[5, 5, 64, 5, 1]), [(0, 2), (3, 5)]);
    }

    #[test]
    fn a_new_chunk_leaves_space_for_its_origin_table() {
        let extents = |length| Vec::from_iter((0..40).map(|id| Extent::new(ChunkId::from_u128(id), 0, length, 0)));
        assert_eq!(mergeable(&extents(9), MAX_CHUNK_BYTES, |_| 2 << 20, |_| true)[0], 0..4);
        for (length, table_length, per_chunk) in [(2 << 20, 0, 16), (9, 1 << 20, 8)] {
            let groups = extents(length).into_iter().map(|extent| (vec![extent], ReferringFiles::default())).collect();
            assert_eq!(fill_chunks(groups, DATA_BYTES, |_| table_length)[1].sources().len(), per_chunk);
        }
    }
}
