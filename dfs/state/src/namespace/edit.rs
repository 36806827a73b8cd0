//! Changes to files and folders. Each first checks everything, and then takes steps that cannot fail.

use alloc::borrow::ToOwned;
use alloc::vec::Vec;

use super::inode::{Attributes, FileInode, FolderId, FolderOrigin, Inode, PART_TABLE_ATTRIBUTE, PathBounds};
use super::{Namespace, STEP_BUDGET};
use crate::{
    ChunkState, DfsPath, EntryKind, Extent, Hidden, IfExists, MAX_REPLICAS, PathError, Place, QuotaUse, Refusal,
    Removal, Stamp, Usage, abbreviate,
};

const MAX_ATTRIBUTE_BYTES: usize = 8 << 10;

impl Namespace {
    /// Makes one folder, whose parent must exist.
    pub fn make_folder(&mut self, place: &Place) -> Result<(), Refusal> {
        let parent = place.path.parent().ok_or_else(|| Refusal::Occupied(place.clone()))?;
        self.check_target(place, EntryKind::Folder, IfExists::Refuse)?;
        self.find(&place.with_path(parent))?;
        self.make_folders(place)
    }

    /// Makes a folder and its parents, unless they exist.
    pub fn make_folders(&mut self, place: &Place) -> Result<(), Refusal> {
        match self.occupant(place)? {
            Some(EntryKind::Folder) => {}
            Some(EntryKind::File) => return Err(Refusal::NotAFolder(place.clone())),
            None => {
                self.check_quota(place, QuotaUse::FOLDER)?;
                let folder = self.tree.new_folder(self.now);
                self.attach(place, Inode::Folder(folder));
            }
        }
        Ok(())
    }

    /// Makes a folder that a client has asked for by name. Unlike one that S3 keys imply, it stays when it is emptied.
    pub(crate) fn make_named_folder(&mut self, place: &Place, with_parents: bool) -> Result<(), Refusal> {
        if with_parents { self.make_folders(place) } else { self.make_folder(place) }?;
        if self.origin(place) == Some(FolderOrigin::Implied) && place.hold.is_none() {
            self.set_origin(place, FolderOrigin::Made);
        }
        Ok(())
    }

    pub(crate) fn origin(&self, place: &Place) -> Option<FolderOrigin> {
        match self.find(place).ok()? {
            Inode::Folder(id) => Some(self.tree.folder(id).origin),
            Inode::File(_) => None,
        }
    }

    pub(crate) fn set_origin(&mut self, place: &Place, origin: FolderOrigin) {
        if let Ok(Inode::Folder(id)) = self.find(place) {
            self.tree.edit_folder(id, |folder| folder.origin = origin);
        }
    }

    pub fn create_empty_file(&mut self, place: &Place, if_exists: IfExists) -> Result<(), Refusal> {
        self.check_target(place, EntryKind::File, if_exists)?;
        self.check_quota(place, QuotaUse::file(0))?;
        self.add_file(
            place,
            FileInode::new(self.now, Stamp::default(), self.policy.replicas, Vec::new(), Attributes::new()),
        );
        Ok(())
    }

    /// Makes a file of bytes that are stored already. Returns false, and does nothing, if some of them are gone.
    pub fn create_file_from(
        &mut self,
        place: &Place,
        stamp: Stamp,
        replicas: u8,
        extents: &[Extent],
    ) -> Result<bool, Refusal> {
        check_replicas(replicas)?;
        self.check_target(place, EntryKind::File, IfExists::Refuse)?;
        self.check_quota(place, QuotaUse::file(Extent::length_of(extents)))?;
        let is_whole = self.keeps(extents);
        if is_whole {
            self.add_file(place, FileInode::new(self.now, stamp, replicas, extents.to_vec(), Attributes::new()));
        }
        Ok(is_whole)
    }

    /// Whether every extent's chunk is still live.
    pub fn keeps(&self, extents: &[Extent]) -> bool {
        extents.iter().all(|extent| matches!(self.chunk_state(extent.chunk), ChunkState::Live { .. }))
    }

    /// Whether a folder could now be moved to `place`.
    pub fn can_create_folder(&self, place: &Place, if_exists: IfExists) -> Result<(), Refusal> {
        self.check_target(place, EntryKind::Folder, if_exists)
    }

    /// Moves a file or a tree to exactly `to`, making its parents.
    pub fn rename(&mut self, from: &Place, to: &Place, if_exists: IfExists) -> Result<(), Refusal> {
        if self.has_quotas() {
            self.check_transfer(from, to, if_exists)?;
            self.check_move_quotas([], [(from.clone(), to.clone())])?;
        }
        self.rename_past_quotas(from, to, if_exists)
    }

    /// As [`Self::rename`], for one step of a change that has passed [`Self::check_move_quotas`] as a whole.
    pub fn rename_past_quotas(&mut self, from: &Place, to: &Place, if_exists: IfExists) -> Result<(), Refusal> {
        self.check_transfer(from, to, if_exists)?;
        if from.path.is_root() {
            return Err(Refusal::Root);
        }
        let inode = self.detach(from).expect("the source was found");
        self.attach(to, inode);
        Ok(())
    }

    /// What is removed from a hold never goes to the trash.
    pub fn remove(&mut self, place: &Place, removal: Removal) -> Result<(), Refusal> {
        if place.path.is_root() {
            return Err(Refusal::Root);
        }
        let last_written = match self.find(place)? {
            Inode::File(file) => file.modified,
            Inode::Folder(id) if removal.recursive => self.tree.folder(id).last_arrival,
            Inode::Folder(_) => return Err(Refusal::NotRecursive(place.clone())),
        };
        if removal.unchanged_since.is_some_and(|limit| last_written >= limit) {
            return Err(Refusal::Changed(place.clone()));
        }
        let inode = self.detach(place).expect("the place was found");
        if removal.skip_trash {
            self.discard(inode)
        } else {
            self.trash_or_free(place, inode)
        }
        Ok(())
    }

    pub fn set_attribute(&mut self, place: &Place, key: &str, value: Option<Vec<u8>>) -> Result<(), Refusal> {
        // A file's table of parts counts towards the limit only when a caller sets it.
        let uncounted = (key != PART_TABLE_ATTRIBUTE && self.find_file(place).is_ok()).then_some(PART_TABLE_ATTRIBUTE);
        self.set_attribute_within_limit(place, key, value, uncounted)
    }

    /// The limit applies to all attributes together, except for the one that `uncounted` names.
    pub(crate) fn set_attribute_within_limit(
        &mut self,
        place: &Place,
        key: &str,
        value: Option<Vec<u8>>,
        uncounted: Option<&str>,
    ) -> Result<(), Refusal> {
        let inode = self.find(place)?;
        let mut attributes = match &inode {
            Inode::File(file) => file.attributes().clone(),
            Inode::Folder(id) => self.tree.folder(*id).attributes.clone(),
        };
        match value {
            Some(value) => attributes.insert(key.to_owned(), value),
            None => attributes.remove(key),
        };
        let counted = attributes.iter().filter(|(name, _)| Some(name.as_str()) != uncounted);
        if counted.map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ATTRIBUTE_BYTES {
            return Err(Refusal::AttributesTooLarge(place.clone()));
        }
        match inode {
            Inode::File(mut file) => {
                file.set_attributes(attributes);
                self.rewrite(place, file);
            }
            Inode::Folder(id) => self.tree.edit_folder(id, |folder| folder.attributes = attributes),
        }
        Ok(())
    }

    /// Changes a step's worth of the files under `place`, and returns the cursor for the next step.
    pub fn set_replicas(
        &mut self,
        place: &Place,
        replicas: u8,
        after: Option<&DfsPath>,
    ) -> Result<Option<DfsPath>, Refusal> {
        check_replicas(replicas)?;
        let step =
            self.gather(place, Hidden::Include, after, STEP_BUDGET, Inode::weight, |path, inode| match inode {
                Inode::File(file) => Some((path, file.clone())),
                Inode::Folder(_) => None,
            })?;
        for (path, mut file) in step.items {
            for extent in file.extents() {
                self.chunks.refer(extent.chunk, replicas);
                self.chunks.release(extent.chunk, file.replicas());
            }
            file.set_replicas(replicas);
            self.rewrite(&place.with_path(path), file);
        }
        Ok(step.next)
    }

    /// The kind of entry at `place`, if there is one. Fails if one of its ancestors is a file.
    fn occupant(&self, place: &Place) -> Result<Option<EntryKind>, Refusal> {
        let mut folder = self.root_of(place)?;
        let depth = place.path.names().count();
        for (passed, name) in place.path.names().enumerate() {
            match self.tree.get(folder, name) {
                None => return Ok(None),
                Some(Inode::Folder(id)) => folder = *id,
                Some(Inode::File(_)) if passed + 1 == depth => return Ok(Some(EntryKind::File)),
                Some(Inode::File(_)) => {
                    let path = place.path.names().take(passed + 1).fold(DfsPath::root(), |path, name| path.child(name));
                    return Err(Refusal::NotAFolder(place.with_path(path)));
                }
            }
        }
        Ok(Some(EntryKind::Folder))
    }

    /// Whether [`Self::attach`] may put something of `kind` at `place`.
    pub(crate) fn check_target(&self, place: &Place, kind: EntryKind, if_exists: IfExists) -> Result<(), Refusal> {
        use EntryKind::{File, Folder};
        let refusal = match (self.occupant(place)?, kind, if_exists) {
            (_, _, IfExists::ReplaceAnything) if place.path.is_root() => return Err(Refusal::Root),
            (None, ..) | (_, _, IfExists::ReplaceAnything) | (Some(File), File, IfExists::ReplaceFile) => return Ok(()),
            (Some(File), File, IfExists::Refuse | IfExists::Append) => Refusal::Exists,
            (Some(Folder), File, _) => Refusal::IsAFolder,
            (Some(_), Folder, _) => Refusal::Occupied,
        };
        Err(refusal(place.clone()))
    }

    /// The checks that moving and copying share. Returns the source.
    pub(super) fn check_transfer(&self, from: &Place, to: &Place, if_exists: IfExists) -> Result<Inode, Refusal> {
        let inode = self.find(from)?;
        if to.starts_with(from) || from.starts_with(to) {
            return Err(Refusal::Overlap { from: from.clone(), to: to.clone() });
        }
        let kind = if matches!(inode, Inode::File(_)) { EntryKind::File } else { EntryKind::Folder };
        self.check_target(to, kind, if_exists)?;
        check_reach(&to.path, self.tree.reach(&inode))?;
        Ok(inode)
    }

    /// The folders from the root down to the parent of `place`, each with the next name on the path. Missing folders
    /// are created. Every change to a file or a name begins here.
    pub(super) fn make_ancestors<'a>(&mut self, place: &'a Place) -> Vec<(FolderId, &'a str)> {
        self.copy_before_change(place);
        let mut folder = self.root_of(place).expect("the hold was checked");
        let mut make_ancestors = Vec::new();
        for name in place.path.names() {
            if let Some(&(parent, parent_name)) = make_ancestors.last() {
                folder = match self.tree.get(parent, parent_name) {
                    Some(Inode::Folder(id)) => *id,
                    Some(Inode::File(_)) => unreachable!("the way was checked"),
                    None => {
                        let made = self.tree.new_folder(self.now);
                        self.link(place, &make_ancestors, Inode::Folder(made));
                        made
                    }
                };
            }
            make_ancestors.push((folder, name));
        }
        make_ancestors
    }

    fn link(&mut self, place: &Place, make_ancestors: &[(FolderId, &str)], inode: Inode) {
        let usage = self.tree.link(make_ancestors, inode, self.now);
        self.count_held(place.hold, usage, Usage::default());
    }

    fn unlink(&mut self, place: &Place, make_ancestors: &[(FolderId, &str)]) -> Option<Inode> {
        let (inode, usage) = self.tree.unlink(make_ancestors, self.now)?;
        self.count_held(place.hold, Usage::default(), usage);
        Some(inode)
    }

    fn detach(&mut self, place: &Place) -> Option<Inode> {
        let make_ancestors = self.make_ancestors(place);
        self.unlink(place, &make_ancestors)
    }

    pub(crate) fn rewrite(&mut self, place: &Place, file: FileInode) {
        let (parent, name) = self.make_ancestors(place).pop().expect("a file has a name");
        self.tree.rewrite(parent, name, file);
    }

    /// Puts `inode` at a target that has been checked. What was there is removed, in the main tree to the trash.
    pub(super) fn attach(&mut self, place: &Place, inode: Inode) {
        let make_ancestors = self.make_ancestors(place);
        if let Some(replaced) = self.unlink(place, &make_ancestors) {
            self.trash_or_free(place, replaced);
        }
        self.link(place, &make_ancestors, inode);
    }

    /// Puts a new file at a checked target.
    pub(crate) fn add_file(&mut self, place: &Place, file: FileInode) {
        for extent in file.extents() {
            self.chunks.refer(extent.chunk, file.replicas());
        }
        self.attach(place, Inode::File(file));
    }

    /// Frees a detached file or folder permanently.
    pub(super) fn discard(&mut self, inode: Inode) {
        match inode {
            Inode::File(file) => {
                if file.extents().iter().any(|extent| self.chunks.is_part(extent)) {
                    self.compaction.trigger();
                }
                file.extents().iter().for_each(|extent| self.chunks.release(extent.chunk, file.replicas()))
            }
            Inode::Folder(id) => self.tree.delete_later(id),
        }
    }
}

pub(super) fn check_replicas(replicas: u8) -> Result<(), Refusal> {
    if (1..=MAX_REPLICAS).contains(&replicas) { Ok(()) } else { Err(Refusal::BadReplicas(replicas)) }
}

pub(super) fn check_reach(path: &DfsPath, reach: PathBounds) -> Result<(), PathError> {
    if path.names().count() + reach.depth > DfsPath::MAX_DEPTH {
        Err(PathError::TooDeep(abbreviate(path.as_str())))
    } else if path.as_str().len() + reach.bytes > DfsPath::MAX_BYTES {
        Err(PathError::TooLong(abbreviate(path.as_str())))
    } else {
        Ok(())
    }
}
