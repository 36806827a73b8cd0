//! The bytes of chunks, and an independent record of the files that clients were told of.

use std::collections::BTreeMap;

use chunkmill_dfs::{ChunkId, DfsPath, Extent, FileDescription, Hidden, IfExists};
use chunkmill_dfs_state::{Change, ChunkState, Commit, DfsCommand, Quota, QuotaUse};

use super::{Checked, World};

/// Every chunk that has been written. A sound replica has these bytes.
#[derive(Default)]
pub(super) struct Contents(pub BTreeMap<ChunkId, Vec<u8>>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct File {
    replicas: u8,
    bytes: Vec<u8>,
}

#[derive(Clone, Default)]
pub(super) struct Files {
    by_path: BTreeMap<DfsPath, File>,
    pub quotas: BTreeMap<DfsPath, Quota>,
    /// The paths that the audit log must name.
    pub audited: Vec<String>,
}

impl Contents {
    pub fn read(&self, extents: &[Extent]) -> Result<Vec<u8>, String> {
        let mut all = Vec::new();
        for extent in extents {
            let range = extent.offset as usize..extent.end() as usize;
            let bytes = self.0.get(&extent.chunk).and_then(|chunk| chunk.get(range));
            let bytes = bytes.filter(|bytes| crc32fast::hash(bytes) == extent.crc);
            all.extend_from_slice(bytes.ok_or_else(|| format!("{extent:?} does not match its chunk"))?);
        }
        Ok(all)
    }

    fn written(&self, commit: &Commit) -> Vec<u8> {
        let chunks = commit.chunks.iter().filter_map(|written| commit.write.chunk(written.number));
        Vec::from_iter(chunks.map(|chunk| &self.0[&chunk][..])).concat()
    }
}

impl Files {
    /// No folder of the simulation has another in it.
    pub fn use_of(&self, folder: &DfsPath) -> QuotaUse {
        let within = self.by_path.iter().filter(|(path, _)| path.starts_with(folder));
        QuotaUse { files: within.clone().count() as u64, space: within.map(|(_, file)| file.bytes.len() as u64).sum() }
    }

    /// Records a command that succeeded. Returns the paths at which it has removed or replaced any bytes.
    pub fn apply(&mut self, command: &DfsCommand, contents: &Contents) -> Vec<DfsPath> {
        let files = &mut self.by_path;
        let new = |commit: &Commit, bytes| File { replicas: commit.target.replicas.unwrap_or_default(), bytes };
        let changes = match command {
            DfsCommand::Commit(commit) | DfsCommand::CommitAndOpen(commit, _)
                if commit.target.if_exists == IfExists::Append =>
            {
                let file = files.entry(commit.target.place.path.clone()).or_insert(new(commit, Vec::new()));
                file.bytes.extend(contents.written(commit));
                Vec::new()
            }
            DfsCommand::Commit(commit) | DfsCommand::CommitAndOpen(commit, _) => {
                vec![(&commit.target.place.path, Some(new(commit, contents.written(commit))))]
            }
            DfsCommand::CommitPack(pack) => {
                let mut rest = contents.written(&pack.commit);
                let mut take = |length: u32| new(&pack.commit, rest.drain(..length as usize).collect());
                let lengths = pack.files.iter().map(|file| (&file.path, file.parts.iter().map(|part| part.0).sum()));
                lengths.map(|(path, length)| (path, Some(take(length)))).collect()
            }
            DfsCommand::Change { change, .. } => match change {
                Change::Rename { from, to, .. } => vec![(&to.path, files.get(&from.path).cloned()), (&from.path, None)],
                Change::Copy { from, to, .. } => vec![(&to.path, files.get(&from.path).cloned())],
                Change::Remove { place, .. } => vec![(&place.path, None)],
                Change::SetReplicas { place, replicas, .. } => {
                    files.entry(place.path.clone()).and_modify(|file| file.replicas = *replicas);
                    Vec::new()
                }
                Change::SetQuota { path, quota } => {
                    self.quotas.insert(path.clone(), *quota);
                    Vec::new()
                }
                Change::ClearQuota { path, .. } => {
                    self.quotas.remove(path);
                    Vec::new()
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        };
        for (path, file) in &changes {
            files.remove(*path);
            files.extend(file.clone().map(|file| ((*path).clone(), file)));
        }
        changes.into_iter().map(|(path, _)| path.clone()).collect()
    }
}

impl World {
    pub(super) fn described_files(&self) -> Vec<FileDescription> {
        let page = self.namespace().walk_files(&DfsPath::root().into(), Hidden::Include, None, usize::MAX);
        page.expect("the root is there").items
    }

    pub(super) fn check_files(&mut self) -> Checked {
        let (found, told) = (self.described_files(), &self.oracle.files.by_path);
        if !found.iter().map(|file| &file.path).eq(told.keys()) {
            return Err(format!("the namespace has {found:?}, but clients were told of {:?}", told.keys()));
        }
        for (FileDescription { path, replicas, extents, .. }, told) in found.iter().zip(told.values()) {
            if *told != (File { replicas: *replicas, bytes: self.contents.read(extents)? }) {
                return Err(format!("{path} has other bytes or copies than clients were told"));
            }
            for chunk in extents.iter().map(|extent| extent.chunk) {
                match self.namespace().chunk_state(chunk) {
                    ChunkState::Live { target, .. } if target >= *replicas => {}
                    fate => return Err(format!("{path} asks for {replicas} copies of {chunk}, which is {fate:?}")),
                }
            }
        }
        Ok(())
    }
}
