//! Packs, appends, copies and compaction at random, on chunks that are kept in memory. Files must keep their bytes.

use std::collections::BTreeMap;

use chunkmill_common::codec;
use chunkmill_dfs_protocol::origin_table::OriginTable;
use chunkmill_dfs_state::s3::{EntityTag, MultipartUpload, ObjectChange, Precondition, PutOptions, UploadMetadata};
use chunkmill_dfs_state::{
    Change, ChangeOutcome, ChunkId, ChunkState, Commit, CompactionStep, DfsAnswer, DfsCommand, DfsPath, DfsState,
    Extent, FileDescription, Hidden, HoldId, IfExists, NodeAddress, PackCommit, PackedFile, Place, Refusal, Removal,
    Settings, Uptime, WriteTarget, WrittenChunk,
};
use chunkmill_state::identity::{Identity, Role};
use chunkmill_state::{Context, Machine};
use fastrand::Rng;

use super::{LiveCopies, RestoreSearch, plan_compaction};
use crate::Rewrite;

const CHUNK_BYTES: usize = 64;
const HOUR_MS: u64 = 3_600_000;

type Contents = BTreeMap<String, Vec<u8>>;

struct World {
    dfs: DfsState,
    context: Context,
    rng: Rng,
    disk: BTreeMap<ChunkId, Vec<u8>>,
}

fn at(path: &str) -> Place {
    DfsPath::parse(path).unwrap().into()
}

fn tiny_chunks() -> Settings {
    let mut settings = Settings::default();
    settings.chunk_size = CHUNK_BYTES as u32;
    settings
}

impl World {
    fn new(seed: u64) -> Self {
        println!("seed {seed}");
        let (mut dfs, context) = (DfsState::default(), Context { era: 1, ..Context::default() });
        dfs.set_settings(tiny_chunks());
        dfs.begin_era(context);
        Self { dfs, context, rng: Rng::with_seed(seed), disk: BTreeMap::new() }
    }

    fn apply(&mut self, command: DfsCommand) -> DfsAnswer {
        self.dfs.apply(Context { uptime_ms: self.context.time_ms, ..self.context }, command)
    }

    fn change(&mut self, change: Change) -> DfsAnswer {
        self.apply(DfsCommand::Change { caller: "user".into(), change })
    }

    fn sweep(&mut self) {
        while self.dfs.namespace().needs_sweep(Uptime(self.context.time_ms)) {
            self.apply(DfsCommand::Sweep).unwrap();
        }
    }

    fn record(&mut self) -> Vec<u8> {
        (0..self.rng.usize(..12)).map(|_| self.rng.u8(..)).collect()
    }

    fn path(&mut self) -> String {
        let mut name = || *self.rng.choice(&["a", "a.", "a0", "b"]).unwrap();
        format!("/t/{}/{}", name(), name())
    }

    fn write(&mut self, path: &str, if_exists: IfExists, bytes: &[u8]) -> Result<Commit, Refusal> {
        let target = WriteTarget { place: at(path), if_exists, replicas: None };
        let ChangeOutcome::Write(write) =
            self.apply(DfsCommand::OpenWrite { caller: "user".into(), target: target.clone() })?
        else {
            panic!("the write was not opened");
        };
        let store = |(number, bytes): (u32, &[u8])| {
            self.disk.insert(write.chunk(number).unwrap(), bytes.to_vec());
            WrittenChunk { number, length: bytes.len() as u32, crc: crc32fast::hash(bytes), nodes: Vec::new() }
        };
        let chunks = (0..).zip(bytes.chunks(CHUNK_BYTES)).map(store).collect();
        Ok(Commit { write, target, stamp: self.rng.u128(..).into(), chunks })
    }

    fn append(&mut self, path: &str, record: &[u8]) -> Result<ChangeOutcome, Refusal> {
        let commit = self.write(path, IfExists::Append, record)?;
        self.apply(DfsCommand::Commit(commit))
    }

    /// Makes a multipart object. Its bucket must exist.
    fn upload<'a>(&mut self, path: &str, contents: impl Iterator<Item = &'a [u8]>) {
        let (path, condition, tag) = (at(path).path, Precondition::None, EntityTag::EMPTY);
        self.apply(DfsCommand::RegisterMember(Identity { name: "user".into(), role: Role::Admin })).unwrap();
        let begun = self.change(Change::Object(ObjectChange::BeginUpload { path: path.clone(), headers: Vec::new() }));
        let Ok(ChangeOutcome::Hold(hold)) = begun else { panic!("the upload has not begun") };
        let (upload, mut parts) = (MultipartUpload { path, hold }, Vec::new());
        for (number, part) in (1..).zip(contents) {
            let mut commit = self.write("/unused", IfExists::ReplaceFile, part).unwrap();
            commit.target.place = upload.part(number);
            self.apply(DfsCommand::CommitObject(commit, PutOptions { condition, tag, headers: Vec::new() })).unwrap();
            parts.push((number, tag));
        }
        let metadata = UploadMetadata { headers: Vec::new(), algorithm: String::new(), part_checksums: Vec::new() };
        self.change(Change::Object(ObjectChange::JoinParts { upload, parts, tag, condition, metadata })).unwrap();
    }

    fn pack_of(&mut self, files: &[(String, Vec<u8>)]) -> PackCommit {
        let bytes: Vec<u8> = files.iter().flat_map(|(_, bytes)| bytes).copied().collect();
        let commit = self.write("/unused", IfExists::ReplaceFile, &bytes).unwrap();
        let mut offset = 0;
        let describe = |(path, bytes): &(String, Vec<u8>)| {
            let (head, tail) = bytes.split_at(bytes.len().min(CHUNK_BYTES - offset % CHUNK_BYTES));
            offset += bytes.len();
            let parts = [head, tail].into_iter().filter(|part| !part.is_empty());
            let parts = parts.map(|part| (part.len() as u32, crc32fast::hash(part))).collect();
            PackedFile { path: at(path).path, stamp: self.rng.u128(..).into(), parts }
        };
        PackCommit { files: files.iter().map(describe).collect(), commit }
    }

    fn pack(&mut self, files: &[(String, Vec<u8>)]) -> Result<ChangeOutcome, Refusal> {
        let pack = self.pack_of(files);
        self.apply(DfsCommand::CommitPack(pack))
    }

    fn remove(&mut self, path: &str, skip_trash: bool) -> bool {
        let removal = Removal::default().recursive(true).skip_trash(skip_trash);
        self.change(Change::Remove { place: at(path), removal }).is_ok()
    }

    /// As a node would, which has deleted what is dead.
    fn read(&self, extents: &[Extent]) -> Option<Vec<u8>> {
        let mut all = Vec::new();
        for extent in extents {
            let chunk = self
                .disk
                .get(&extent.chunk)
                .filter(|_| self.dfs.namespace().chunk_state(extent.chunk) != ChunkState::Dead)?;
            let bytes = &chunk[extent.offset as usize..extent.end() as usize];
            assert_eq!(crc32fast::hash(bytes), extent.crc);
            all.extend_from_slice(bytes);
        }
        Some(all)
    }

    fn files(&self, top: &Place) -> Vec<FileDescription> {
        self.dfs.namespace().walk_files(top, Hidden::Include, None, usize::MAX).map_or(Vec::new(), |page| page.items)
    }

    /// By what follows `top`.
    fn contents(&self, top: &str) -> Contents {
        let read =
            |file: FileDescription| (file.path.as_str()[top.len()..].to_owned(), self.read(&file.extents).unwrap());
        self.files(&at(top)).into_iter().map(read).collect()
    }

    fn plan(&self) -> Vec<Rewrite> {
        plan_compaction(&self.dfs, CHUNK_BYTES as u32, |_| true).rewrites
    }

    /// Returns the entries that remain to be logged.
    fn copy_bytes(&mut self, rewrite: Rewrite) -> Vec<CompactionStep> {
        let Ok(ChangeOutcome::Write(write)) =
            self.apply(DfsCommand::Compact(CompactionStep::Begin { copier: "n".into() }))
        else {
            panic!("the write was not opened");
        };
        let mut steps = Vec::new();
        let command = rewrite.command(write);
        if let Some(bytes) = self.read(&command.sources) {
            let inherited =
                command.tables.keys().map(|chunk| (*chunk, OriginTable::decode(&self.disk[chunk]).unwrap()));
            let table = OriginTable::new(&command.sources, &inherited.collect()).encode();
            steps = rewrite.into_steps(command.chunk, table.len() as u32);
            self.disk.insert(command.chunk, [table, bytes].concat());
        }
        steps.push(CompactionStep::End(write));
        steps
    }

    /// Nothing that a user can see may change.
    fn take(&mut self, step: CompactionStep) {
        let shown = |world: &Self| {
            let files = world.files(&at("/")).into_iter();
            Vec::from_iter(files.map(|file| (file.checksum(), file.path, file.stamp, file.modified, file.replicas)))
        };
        let before = shown(self);
        self.apply(DfsCommand::Compact(step)).unwrap();
        assert_eq!(shown(self), before);
    }

    fn compact_fully(&mut self) {
        for _ in 0..20 {
            self.sweep();
            let rewrites = self.plan();
            if rewrites.is_empty() {
                return;
            }
            for rewrite in rewrites {
                self.copy_bytes(rewrite).into_iter().for_each(|step| self.take(step));
            }
        }
        panic!("compaction does not come to rest");
    }

    /// Without origin tables.
    fn stored_bytes(&self) -> usize {
        let live = self.disk.iter().filter(|(chunk, _)| self.dfs.namespace().chunk_state(**chunk) != ChunkState::Dead);
        live.map(|(chunk, bytes)| bytes.len() - self.dfs.namespace().chunks().table_length(*chunk) as usize).sum()
    }

    /// The length of a live chunk's data, and its target.
    fn shape(&self, chunk: ChunkId) -> (u32, u8) {
        let ChunkState::Live { length, target } = self.dfs.namespace().chunk_state(chunk) else {
            panic!("{chunk} does not live")
        };
        (length - self.dfs.namespace().chunks().table_length(chunk), target)
    }

    /// Does one thing that a user might to the tree `/t`, and the same to `model`.
    fn mutate(&mut self, model: &mut Contents) {
        let (path, other, record) = (self.path(), self.path(), self.record());
        let (name, other_name) = (path[2..].to_owned(), other[2..].to_owned());
        let (from, to, if_exists) = (at(&path), at(&other), IfExists::ReplaceFile);
        match self.rng.u8(..12) {
            0..5 => {
                self.append(&path, &record).unwrap();
                model.entry(name).or_default().extend(record);
            }
            5 | 6 => {
                let files = Vec::from_iter(Contents::from_iter((0..8).map(|_| (self.path(), self.record()))));
                self.pack(&files).unwrap();
                model.extend(files.into_iter().map(|(path, bytes)| (path[2..].to_owned(), bytes)));
            }
            7 if self.change(Change::Copy { from: from.clone(), to: to.clone(), if_exists }).is_ok() => {
                model.insert(other_name, model[&name].clone());
            }
            8 if self.change(Change::Rename { from: from.clone(), to, if_exists }).is_ok() => {
                let bytes = model.remove(&name).unwrap();
                model.insert(other_name, bytes);
            }
            9 => {
                let replicas = self.rng.u8(1..5);
                let _may_be_missing = self.change(Change::SetReplicas { place: from, replicas, after: None });
            }
            10 => assert_eq!(self.remove(&path, false), model.remove(&name).is_some()),
            11 => {
                let folder = path.rsplit_once('/').unwrap().0;
                self.remove(folder, false);
                model.retain(|name, _| !name.starts_with(&format!("{}/", &folder[2..])));
            }
            _ => {}
        }
    }
}

#[test]
fn compaction_changes_nothing_for_files_readers_and_jobs_whenever_its_steps_come() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        let (mut model, mut readers, mut pins) = (Contents::new(), Vec::new(), Vec::<(HoldId, Vec<Extent>)>::new());
        let (mut planned, mut steps) = (Vec::new(), Vec::new().into_iter());
        for _ in 0..250 {
            world.context.time_ms += 1;
            let path = world.path();
            let file = world.dfs.namespace().describe(&at(&path)).ok();
            match (world.rng.u8(..32), file) {
                (0..12, _) => world.mutate(&mut model),
                (12..26, _) => match (steps.next(), planned.is_empty()) {
                    (Some(step), _) => world.take(step),
                    (None, false) => steps = world.copy_bytes(planned.pop().unwrap()).into_iter(),
                    (None, true) => planned = world.plan(),
                },
                // A new leader starts from a snapshot, and knows of no plan.
                (26, _) => {
                    // Chunks as small as ours cannot be stored as a setting.
                    world.dfs.set_settings(Settings::default());
                    world.dfs = codec::decode(&codec::encode(&world.dfs)).unwrap();
                    world.dfs.set_settings(tiny_chunks());
                    (planned, steps) = Default::default();
                }
                (27, Some(file)) => {
                    let hold = world.dfs.namespace_mut().create_hold("job", None);
                    let pin = Place::in_hold(hold, file.path);
                    world.dfs.namespace_mut().copy_file(&at(&path), &pin, IfExists::Refuse).unwrap();
                    pins.push((hold, file.extents));
                }
                (_, Some(file)) => readers.push((world.read(&file.extents).unwrap(), file.extents)),
                _ => {}
            }
            assert_eq!(world.contents("/t"), model);
            for file in world.files(&at("/")) {
                let has_copies = |extent: &Extent| match world.dfs.namespace().chunk_state(extent.chunk) {
                    ChunkState::Live { target, .. } => target >= file.replicas,
                    _ => false,
                };
                assert!(file.extents.iter().all(has_copies));
            }
        }
        world.compact_fully();
        for (hold, extents) in pins {
            assert_eq!(world.files(&hold.into())[0].extents, extents);
            world.dfs.namespace_mut().drop_hold(hold);
        }
        world.compact_fully();
        for (bytes, extents) in readers {
            assert_eq!(world.read(&world.dfs.namespace().follow(&extents)), Some(bytes));
        }

        world.context.time_ms += 26 * HOUR_MS;
        world.compact_fully();
        assert_eq!(world.contents("/t"), model);
        assert!(world.stored_bytes() <= 2 * model.values().map(Vec::len).sum::<usize>());
        world.remove("/t", true);
        world.sweep();
        assert_eq!((world.stored_bytes(), world.dfs.namespace().chunks().len()), (0, 0));
    }
}

/// A tenth of sixty packed files of six bytes.
fn mostly_removed() -> World {
    let mut world = World::new(0);
    let files = Vec::from_iter((0..60).map(|number| (format!("/t/{number}"), vec![number; 6])));
    world.pack(&files).unwrap();
    for number in (0..60).filter(|number| number % 10 != 3) {
        assert!(world.remove(&format!("/t/{number}"), true));
    }
    world
}

#[test]
fn copies_go_on_sharing_what_is_moved_and_keep_their_targets() {
    let mut world = mostly_removed();
    world.change(Change::Copy { from: at("/t"), to: at("/u"), if_exists: IfExists::Refuse }).unwrap();
    world.change(Change::SetReplicas { place: at("/u/13"), replicas: 5, after: None }).unwrap();
    world.compact_fully();
    assert_eq!(world.stored_bytes(), 36);
    let shape = |path| world.shape(world.files(&at(path))[0].extents[0].chunk);
    assert_eq!([shape("/t/13"), shape("/u/3")], [(6, 5), (30, 3)]);
}

#[test]
fn a_new_chunk_asks_for_all_its_copies_from_the_first_entry_on() {
    let mut world = World::new(0);
    (0..8).for_each(|_| drop(world.append("/a", b"record")));
    world.change(Change::Copy { from: at("/a"), to: at("/b"), if_exists: IfExists::Refuse }).unwrap();
    world.change(Change::SetReplicas { place: at("/a"), replicas: 1, after: None }).unwrap();
    let rewrite = world.plan().remove(0);
    let steps = world.copy_bytes(rewrite);
    assert_eq!(steps.len(), 3, "one for each file, and the end");
    world.take(steps[0].clone());
    let new = *world.disk.keys().last().unwrap();
    assert_eq!(world.shape(new), (48, 3));
}

#[test]
fn an_uploads_parts_are_copied_once_into_full_chunks_that_its_copies_share() {
    let (mut world, bytes) = (World::new(0), Vec::from_iter(0..150));
    bytes.chunks(20).for_each(|record| drop(world.append("/b/appended", record)));
    world.upload("/b/x", bytes.chunks(20));
    world.change(Change::Copy { from: at("/b/x"), to: at("/b/y"), if_exists: IfExists::Refuse }).unwrap();

    let lengths = |plan: &super::CompactionPlan| Vec::from_iter(plan.rewrites.iter().map(|rewrite| rewrite.length));
    let second = world.files(&at("/b/x"))[0].extents[1].chunk;
    let unreadable = plan_compaction(&world.dfs, CHUNK_BYTES as u32, |chunk| chunk != second);
    assert_eq!((lengths(&unreadable), unreadable.is_blocked), (vec![60, 30], true));
    let nearly_full = plan_compaction(&world.dfs, 40, |_| true);
    assert_eq!((lengths(&nearly_full), nearly_full.is_blocked), (vec![30], true));

    let written = world.disk.len();
    world.compact_fully();
    assert_eq!((world.disk.len() - written, world.stored_bytes()), (3, 2 * bytes.len()));
    assert!(world.contents("/b").values().all(|content| *content == bytes));
    assert_eq!(Vec::from_iter(world.files(&at("/b")).iter().map(|file| file.extents.len())), [8, 3, 3]);
}

#[test]
fn copies_of_an_upload_that_takes_several_plans_still_share_their_chunks() {
    let (mut world, bytes) = (World::new(0), vec![7; 5 << 10]);
    world.append("/b/empty", &[]).unwrap();
    world.upload("/b/x", bytes.chunks(CHUNK_BYTES / 2));
    world.change(Change::Copy { from: at("/b/x"), to: at("/b/y"), if_exists: IfExists::Refuse }).unwrap();
    assert!(world.plan().len() < bytes.len() / CHUNK_BYTES);
    world.compact_fully();
    let [object, copy] = ["/b/x", "/b/y"].map(|path| world.files(&at(path)).remove(0).extents);
    assert_eq!((object.len(), world.stored_bytes()), (bytes.len() / CHUNK_BYTES, bytes.len()));
    assert_eq!(object, copy);
}

#[test]
fn records_that_are_appended_to_an_upload_are_merged_like_any_others() {
    let mut world = World::new(0);
    world.append("/b/appended", &[1]).unwrap();
    world.upload("/b/x", [&[1][..]].into_iter());
    for _ in 0..7 {
        for path in ["/b/appended", "/b/appended", "/b/x", "/b/x"] {
            world.append(path, &[2]).unwrap();
        }
        for rewrite in world.plan() {
            world.copy_bytes(rewrite).into_iter().for_each(|step| world.take(step));
        }
    }
    assert_eq!(Vec::from_iter(world.files(&at("/b")).iter().map(|file| file.extents.len())), [3, 3]);
}

#[test]
fn new_chunks_keep_to_the_size_limit_of_the_plan() {
    let rewrites = plan_compaction(&mostly_removed().dfs, 13, |_| true).rewrites;
    assert_eq!(Vec::from_iter(rewrites.iter().map(|rewrite| rewrite.length)), [12, 12, 12]);
}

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

#[test]
fn an_origin_table_is_not_taken_for_dead_space() {
    let mut world = World::new(0);
    let files = Vec::from_iter((0..60).map(|number| (format!("/t/{number}"), vec![number])));
    world.pack(&files).unwrap();
    (0..30).for_each(|number| assert!(world.remove(&format!("/t/{}", 2 * number), true)));
    world.compact_fully();
    let chunk = world.files(&at("/t"))[0].extents[0].chunk;
    assert!(world.dfs.namespace().chunks().table_length(chunk) > 2 * world.shape(chunk).0);
    assert!(world.plan().is_empty());
}

#[test]
fn nothing_is_compacted_in_safe_mode_or_out_of_a_chunk_that_cannot_be_read() {
    let mut world = mostly_removed();
    let blocked = plan_compaction(&world.dfs, CHUNK_BYTES as u32, |_| false);
    assert!(blocked.is_blocked && blocked.rewrites.is_empty());
    let rewrite = world.plan().remove(0);
    let step = world.copy_bytes(rewrite).remove(0);
    world.context.generation += 1;
    assert_eq!(world.apply(DfsCommand::Compact(step)), Err(Refusal::SafeMode));
    assert!(world.plan().is_empty());
}

#[test]
fn an_append_changes_the_stamp_and_the_totals_and_keeps_the_copies() {
    let mut world = World::new(0);
    world.append("/t/log", b"one").unwrap();
    world.change(Change::SetReplicas { place: at("/t/log"), replicas: 5, after: None }).unwrap();
    let before = world.files(&at("/t"));
    world.context.time_ms += 10;
    world.append("/t/log", b"").unwrap();
    assert_eq!(world.files(&at("/t")), before);
    world.append("/t/log", b"two").unwrap();
    let after = world.files(&at("/t")).remove(0);
    assert!(after.stamp != before[0].stamp && after.modified > before[0].modified);
    assert_eq!(world.dfs.namespace().chunk_state(after.extents[1].chunk), ChunkState::Live { length: 3, target: 5 });
    assert_eq!(world.dfs.namespace().space().files.bytes, 6);
    let removal = Removal::default().recursive(true).unchanged_since(after.modified);
    assert_eq!(world.change(Change::Remove { place: at("/t"), removal }), Err(Refusal::Changed(at("/t"))));
    assert_eq!(world.append("/t", b"three"), Err(Refusal::IsAFolder(at("/t"))));
}

#[test]
fn a_pack_that_is_refused_leaves_nothing() {
    let mut world = World::new(0);
    world.append("/t/file", b"kept").unwrap();
    let files = |paths: [&str; 2]| paths.map(|path| (path.to_owned(), b"bytes".to_vec()));
    for paths in [["/a", "/a"], ["/a", "/a/b"], ["/a", "/t"], ["/a", "/t/file/b"]] {
        assert!(world.pack(&files(paths)).is_err(), "{paths:?}");
    }
    for parts in [vec![], vec![(4, 0)], vec![(6, 0)], vec![(5, 0), (0, 0)], vec![(5, 0), (1, 0)], vec![(u32::MAX, 0)]] {
        let mut pack = world.pack_of(&files(["/a", "/b"]));
        pack.files[1].parts = parts;
        assert!(matches!(world.apply(DfsCommand::CommitPack(pack)), Err(Refusal::BadRequest(_))));
    }
    assert_eq!((world.files(&at("/")).len(), world.stored_bytes()), (1, 4));
}

#[test]
fn what_the_backup_before_an_upgrade_names_is_left_alone_while_one_may_go_back_to_it() {
    let mut world = mostly_removed();
    let note_backup = [10, 4];
    world.dfs.replay(1, world.context, &note_backup).unwrap().unwrap();
    assert!(world.plan().is_empty());
    let dead_bytes = world.stored_bytes() as u64 - world.dfs.namespace().space().files.bytes;
    assert!(dead_bytes > 0 && super::held_for_downgrade(world.dfs.namespace()).bytes == dead_bytes);
    world.context.time_ms += 24 * HOUR_MS;
    world.apply(DfsCommand::Sweep).unwrap();
    assert_eq!(super::held_for_downgrade(world.dfs.namespace()).bytes, 0);
    assert!(!world.plan().is_empty());
}
