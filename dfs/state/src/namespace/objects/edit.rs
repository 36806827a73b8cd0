//! Making, copying and removing buckets and objects.

use alloc::vec::Vec;

use super::super::Namespace;
use super::super::inode::{Inode, Origin};
use super::{Person, label};
use crate::object::{Condition, Key, ObjectRefusal, Tag, Terms};
use crate::{Commit, DfsPath, EntryKind, IfExists, Place, Refusal, Removal, Usage};

impl Namespace {
    /// Commits a write as an object, or in an upload's hold as a part.
    pub(in super::super) fn commit_object(&mut self, commit: &Commit, terms: &Terms) -> Result<(), Refusal> {
        let place = &commit.target.place;
        label::check_headers(&terms.headers, place)?;
        if place.hold.is_none() {
            self.check_key(&Key::file(&place.path), terms.condition)?;
        }
        self.commit(commit)?;
        self.relabel(place, terms.tag, &terms.headers)
    }

    /// Records that somebody asked for this folder, so that it outlives its last key.
    pub(in super::super) fn keep_folder(&mut self, place: &Place) {
        if self.origin(place) == Some(Origin::Implied) && place.hold.is_none() {
            self.set_origin(place, Origin::Made);
        }
    }

    pub(super) fn make_bucket(&mut self, who: &Person, path: &DfsPath) -> Result<(), Refusal> {
        // Whoever may write below a bucket makes it with a first file, and so may make it here.
        if !who.0.grants.write.iter().any(|granted| granted.starts_with(path)) {
            who.check_write(path)?;
        }
        self.make_folder(&path.into())
    }

    pub(super) fn remove_bucket(&mut self, who: &Person, path: &DfsPath) -> Result<(), Refusal> {
        who.check_write(path)?;
        self.bucket_of(path)?;
        if self.remove_if_empty(&path.into()) {
            Ok(())
        } else {
            Err(ObjectRefusal::BucketNotEmpty(path.clone()).into())
        }
    }

    pub(super) fn check_put(&self, who: &Person, path: &DfsPath, condition: Condition) -> Result<(), Refusal> {
        who.check_write(path)?;
        self.check_key(&Key::file(path), condition)?;
        self.check_target(&path.into(), EntryKind::File, IfExists::ReplaceFile)
    }

    pub(super) fn mark_folder(&mut self, who: &Person, path: DfsPath, condition: Condition) -> Result<(), Refusal> {
        let place = Place::from(&path);
        if !who.may_write(&path) && who.0.grants.write.iter().any(|granted| granted.starts_with(&path)) {
            // Clients mark every folder on their way down. Those above a grant come with the first key below.
            return self.check_key(&Key { path, is_folder: true }, condition);
        }
        who.check_write(&path)?;
        self.check_key(&Key { path, is_folder: true }, condition)?;
        self.make_folders(&place)?;
        self.set_origin(&place, Origin::Marked);
        Ok(())
    }

    pub(super) fn copy_object(
        &mut self,
        who: &Person,
        (from, tag): (DfsPath, Tag),
        to: DfsPath,
        condition: Condition,
        headers: Option<Vec<u8>>,
    ) -> Result<(), Refusal> {
        let source = self.head(who, &Key::file(&from))?;
        if source.tag != tag {
            return Err(ObjectRefusal::SourceChanged(from).into());
        }
        self.check_put(who, &to, condition)?;
        let (from, to, headers) = (Place::from(from), Place::from(to), headers.unwrap_or(source.headers));
        label::check_headers(&headers, &to)?;
        if from != to {
            self.copy_file(&from, &to, IfExists::ReplaceFile)?;
        }
        self.relabel(&to, tag, &headers)
    }

    pub(super) fn remove_object(&mut self, who: &Person, key: &Key, condition: Condition) -> Result<(), Refusal> {
        who.check_write(&key.path)?;
        self.bucket_of(&key.path)?;
        if self.object_at(key).is_none() {
            return Ok(());
        }
        self.check_key(key, condition)?;
        let place = Place::from(&key.path);
        if key.is_folder {
            self.set_origin(&place, Origin::Implied);
        } else {
            self.remove(&place, Removal::default())?;
        }
        // S3 has no folders, so those that only led to this key go with it.
        let upwards = core::iter::successors(Some(place.path), DfsPath::parent).skip(usize::from(!key.is_folder));
        for folder in upwards.take_while(|folder| folder.names().count() > 1 && who.may_write(folder)) {
            let folder = Place::from(folder);
            if self.origin(&folder) != Some(Origin::Implied) || !self.remove_if_empty(&folder) {
                break;
            }
        }
        Ok(())
    }

    /// Whether the key's bucket exists, and what is at the key meets the condition.
    fn check_key(&self, key: &Key, condition: Condition) -> Result<(), Refusal> {
        self.bucket_of(&key.path)?;
        match (condition, self.object_at(key).map(|object| object.tag)) {
            (Condition::None, _) | (Condition::Absent, None) | (Condition::Present, Some(_)) => Ok(()),
            (Condition::Tagged(wanted), Some(found)) if wanted == found => Ok(()),
            (_, None) => Err(ObjectRefusal::NoSuchKey(key.path.clone()).into()),
            (_, Some(_)) => Err(ObjectRefusal::ConditionFailed(key.path.clone()).into()),
        }
    }

    /// Gives a file this label, and the present time.
    fn relabel(&mut self, place: &Place, tag: Tag, headers: &[u8]) -> Result<(), Refusal> {
        let mut file = self.find_file(place)?;
        let mut attributes = file.attributes().clone();
        attributes.extend(label::attributes(file.stamp, tag, headers));
        file.set_attributes(attributes);
        file.modified = self.now;
        self.rewrite(place, file);
        Ok(())
    }

    fn remove_if_empty(&mut self, place: &Place) -> bool {
        matches!(self.find(place), Ok(Inode::Folder(id)) if self.tree.folder(id).contents == Usage::default())
            && self.remove(place, Removal::default().recursive(true).skip_trash(true)).is_ok()
    }

    fn origin(&self, place: &Place) -> Option<Origin> {
        match self.find(place).ok()? {
            Inode::Folder(id) => Some(self.tree.folder(id).origin),
            Inode::File(_) => None,
        }
    }

    fn set_origin(&mut self, place: &Place, origin: Origin) {
        if let Ok(Inode::Folder(id)) = self.find(place) {
            self.tree.edit_folder(id, |folder| folder.origin = origin);
        }
    }
}
