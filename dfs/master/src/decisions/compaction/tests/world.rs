//! A namespace whose chunks are kept in memory, and what users, nodes and the leader do to it.

use std::collections::BTreeMap;

use chunkmill_dfs_protocol::origin_table::OriginTable;
use chunkmill_dfs_state::s3::{EntityTag, MultipartUpload, ObjectChange, Precondition, PutOptions, UploadMetadata};
use chunkmill_dfs_state::{
    Change, ChangeOutcome, ChunkId, ChunkState, Commit, CompactionStep, DfsAnswer, DfsCommand, DfsPath, DfsState,
    Extent, FileDescription, Hidden, IfExists, PackCommit, PackedFile, Place, Refusal, Removal, Settings, Uptime,
    WriteTarget, WrittenChunk,
};
use chunkmill_state::identity::{Identity, Role};
use chunkmill_state::{Context, Machine};
use fastrand::Rng;

use crate::Rewrite;
use crate::decisions::compaction::plan_compaction;

pub const CHUNK_BYTES: usize = 64;
pub const HOUR_MS: u64 = 3_600_000;

pub type Contents = BTreeMap<String, Vec<u8>>;

pub struct World {
    pub dfs: DfsState,
    pub context: Context,
    pub rng: Rng,
    pub disk: BTreeMap<ChunkId, Vec<u8>>,
}

pub fn at(path: &str) -> Place {
    DfsPath::parse(path).unwrap().into()
}

pub fn tiny_chunks() -> Settings {
    let mut settings = Settings::default();
    settings.chunk_size = CHUNK_BYTES as u32;
    settings
}

impl World {
    pub fn new(seed: u64) -> Self {
        println!("seed {seed}");
        let (mut dfs, context) = (DfsState::default(), Context { era: 1, ..Context::default() });
        dfs.set_settings(tiny_chunks());
        dfs.begin_era(context);
        Self { dfs, context, rng: Rng::with_seed(seed), disk: BTreeMap::new() }
    }

    pub fn apply(&mut self, command: DfsCommand) -> DfsAnswer {
        self.dfs.apply(Context { uptime_ms: self.context.time_ms, ..self.context }, command)
    }

    pub fn change(&mut self, change: Change) -> DfsAnswer {
        self.apply(DfsCommand::Change { caller: "user".into(), change })
    }

    pub fn sweep(&mut self) {
        while self.dfs.namespace().needs_sweep(Uptime(self.context.time_ms)) {
            self.apply(DfsCommand::Sweep).unwrap();
        }
    }

    pub fn record(&mut self) -> Vec<u8> {
        (0..self.rng.usize(..12)).map(|_| self.rng.u8(..)).collect()
    }

    pub fn path(&mut self) -> String {
        let mut name = || *self.rng.choice(&["a", "a.", "a0", "b"]).unwrap();
        format!("/t/{}/{}", name(), name())
    }

    pub fn write(&mut self, path: &str, if_exists: IfExists, bytes: &[u8]) -> Result<Commit, Refusal> {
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

    pub fn append(&mut self, path: &str, record: &[u8]) -> Result<ChangeOutcome, Refusal> {
        let commit = self.write(path, IfExists::Append, record)?;
        self.apply(DfsCommand::Commit(commit))
    }

    /// Makes a multipart object. Its bucket must exist.
    pub fn upload<'a>(&mut self, path: &str, contents: impl Iterator<Item = &'a [u8]>) {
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

    pub fn pack_of(&mut self, files: &[(String, Vec<u8>)]) -> PackCommit {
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

    pub fn pack(&mut self, files: &[(String, Vec<u8>)]) -> Result<ChangeOutcome, Refusal> {
        let pack = self.pack_of(files);
        self.apply(DfsCommand::CommitPack(pack))
    }

    pub fn remove(&mut self, path: &str, skip_trash: bool) -> bool {
        let removal = Removal::default().recursive(true).skip_trash(skip_trash);
        self.change(Change::Remove { place: at(path), removal }).is_ok()
    }

    /// As a node would, which has deleted what is dead.
    pub fn read(&self, extents: &[Extent]) -> Option<Vec<u8>> {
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

    pub fn files(&self, top: &Place) -> Vec<FileDescription> {
        self.dfs.namespace().walk_files(top, Hidden::Include, None, usize::MAX).map_or(Vec::new(), |page| page.items)
    }

    /// By what follows `top`.
    pub fn contents(&self, top: &str) -> Contents {
        let read =
            |file: FileDescription| (file.path.as_str()[top.len()..].to_owned(), self.read(&file.extents).unwrap());
        self.files(&at(top)).into_iter().map(read).collect()
    }

    pub fn plan(&self) -> Vec<Rewrite> {
        plan_compaction(&self.dfs, CHUNK_BYTES as u32, |_| true).rewrites
    }

    /// Returns the entries that remain to be logged.
    pub fn copy_bytes(&mut self, rewrite: Rewrite) -> Vec<CompactionStep> {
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
    pub fn take(&mut self, step: CompactionStep) {
        let shown = |world: &Self| {
            let files = world.files(&at("/")).into_iter();
            Vec::from_iter(files.map(|file| (file.checksum(), file.path, file.stamp, file.modified, file.replicas)))
        };
        let before = shown(self);
        self.apply(DfsCommand::Compact(step)).unwrap();
        assert_eq!(shown(self), before);
    }

    pub fn compact_fully(&mut self) {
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
    pub fn stored_bytes(&self) -> usize {
        let live = self.disk.iter().filter(|(chunk, _)| self.dfs.namespace().chunk_state(**chunk) != ChunkState::Dead);
        live.map(|(chunk, bytes)| bytes.len() - self.dfs.namespace().chunks().table_length(*chunk) as usize).sum()
    }

    /// The length of a live chunk's data, and its target.
    pub fn shape(&self, chunk: ChunkId) -> (u32, u8) {
        let ChunkState::Live { length, target } = self.dfs.namespace().chunk_state(chunk) else {
            panic!("{chunk} does not live")
        };
        (length - self.dfs.namespace().chunks().table_length(chunk), target)
    }

    /// Does one thing that a user might to the tree `/t`, and the same to `model`.
    pub fn mutate(&mut self, model: &mut Contents) {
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

/// A tenth of sixty packed files of six bytes.
pub fn mostly_removed() -> World {
    let mut world = World::new(0);
    let files = Vec::from_iter((0..60).map(|number| (format!("/t/{number}"), vec![number; 6])));
    world.pack(&files).unwrap();
    for number in (0..60).filter(|number| number % 10 != 3) {
        assert!(world.remove(&format!("/t/{number}"), true));
    }
    world
}
