//! Requests about many files at once, such as the commit of a pack: small files that lie end to end in shared chunks.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::Namespace;
use super::inode::{Attributes, FileInode};
use super::quotas::Content;
use crate::{
    BATCH_PATHS, BadRequest, DfsPath, Entry, EntryKind, Extent, FileDescription, HoldId, IfExists, PACK_FILES,
    PackCommit, PackedFile, Page, Place, QuotaUse, Refusal, WriteTarget,
};

impl Namespace {
    /// Makes the files and closes the write.
    pub fn commit_pack(&mut self, PackCommit { commit, files }: &PackCommit) -> Result<(), Refusal> {
        let (replicas, chunks) = self.check_commit(commit)?;
        let WriteTarget { place, if_exists, .. } = &commit.target;
        if files.len() > PACK_FILES {
            return Err(BadRequest::PackTooLarge.into());
        }
        check_apart(files.iter().map(|file| &file.path))?;
        for file in files {
            self.check_target(&place.with_path(file.path.clone()), EntryKind::File, *if_exists)?;
        }
        let shares = share_out(&chunks, files).ok_or(BadRequest::PackLengths)?;
        let content = |extents: &Vec<Extent>| Content::New(QuotaUse::file(Extent::length_of(extents)));
        self.check_quotas(files.iter().map(|file| place.with_path(file.path.clone())).zip(shares.iter().map(content)))?;
        for whole in &chunks {
            self.chunks.seal(whole.chunk, whole.length, replicas);
        }
        for (file, extents) in files.iter().zip(shares) {
            let made = FileInode::new(self.now, file.stamp, replicas, extents, Attributes::new());
            self.add_file(&place.with_path(file.path.clone()), made);
        }
        self.drop_hold(commit.write.hold());
        Ok(())
    }

    /// Moves each path out of a hold, to the same path in the main tree.
    pub(crate) fn publish_each(&mut self, hold: HoldId, paths: &[DfsPath], if_exists: IfExists) -> Result<(), Refusal> {
        check_batch(paths)?;
        check_apart(paths)?;
        let moves = || paths.iter().map(|path| (Place::in_hold(hold, path.clone()), Place::from(path)));
        moves().try_for_each(|(from, to)| self.check_transfer(&from, &to, if_exists).map(drop))?;
        self.check_move_quotas([], moves())?;
        moves().try_for_each(|(from, to)| self.rename_past_quotas(&from, &to, if_exists))
    }

    /// The entries of the paths that exist.
    pub fn stat_each(&self, paths: &[DfsPath]) -> Result<Page<Entry>, Refusal> {
        check_batch(paths)?;
        Ok(Page { items: paths.iter().filter_map(|path| self.stat(&path.into()).ok()).collect(), next: None })
    }

    /// Describes the first file, and further ones until their extents number as many as a batch's limit on paths.
    pub fn describe_each(&self, paths: &[DfsPath]) -> Result<Page<FileDescription>, Refusal> {
        let (mut items, mut weight) = (Vec::new(), 0);
        for path in paths {
            let file = self.describe(&path.into())?;
            weight += file.extents.len().max(1);
            items.push(file);
            if weight >= BATCH_PATHS {
                break;
            }
        }
        Ok(Page { items, next: None })
    }
}

fn check_batch(paths: &[DfsPath]) -> Result<(), Refusal> {
    if paths.len() <= BATCH_PATHS { Ok(()) } else { Err(BadRequest::TooManyPaths.into()) }
}

/// No path may be the same as another, or lie under it.
fn check_apart<'a>(all: impl IntoIterator<Item = &'a DfsPath>) -> Result<(), Refusal> {
    let clash = |path: &str| Refusal::from(BadRequest::RepeatedName(path.to_owned()));
    let mut paths = BTreeSet::new();
    if let Some(path) = all.into_iter().find(|path| !paths.insert(path.as_str())) {
        return Err(clash(path.as_str()));
    }
    let mut folders = paths.iter().flat_map(|path| path.match_indices('/').skip(1).map(|(end, _)| &path[..end]));
    folders.find(|folder| paths.contains(folder)).map_or(Ok(()), |folder| Err(clash(folder)))
}

/// Each file's extents, if the files' parts cover the chunks exactly.
fn share_out(mut chunks: &[Extent], files: &[PackedFile]) -> Option<Vec<Vec<Extent>>> {
    let mut offset = 0;
    let mut take = |&(length, crc): &(u32, u32)| {
        let whole = chunks.first().filter(|whole| (1..=whole.length - offset).contains(&length))?;
        let extent = Extent { chunk: whole.chunk, offset, length, crc };
        offset += length;
        if offset == whole.length {
            (chunks, offset) = (&chunks[1..], 0);
        }
        Some(extent)
    };
    let shares = files.iter().map(|file| file.parts.iter().map(&mut take).collect()).collect::<Option<_>>()?;
    chunks.is_empty().then_some(shares)
}
