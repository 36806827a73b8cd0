//! What the S3 gateway asks of the namespace. Grants are applied here, since a listing shows each member other keys.

mod access_keys;
mod edit;
mod label;
mod listing;
mod uploads;

use alloc::vec::Vec;

use chunkmill_state::identity::Role;

pub(super) use self::access_keys::AccessKeys;
pub(super) use self::uploads::Uploads;
use super::inode::{FolderId, Inode};
use super::tree::Tree;
use super::{Answer, Namespace};
use crate::object::{Key, Object, ObjectAnswer, ObjectChange, ObjectRead, ObjectRefusal, Tag};
use crate::{DfsPath, Member, Outcome, Refusal};

/// The user or administrator on whose behalf a request is made.
struct Person(Member);

impl Person {
    fn is_admin(&self) -> bool {
        self.0.role == Role::Admin
    }

    fn speaks_for(&self, owner: &str) -> bool {
        self.is_admin() || self.0.name == owner
    }

    fn may_read(&self, path: &DfsPath) -> bool {
        self.is_admin() || self.0.grants.may_read(path)
    }

    fn may_write(&self, path: &DfsPath) -> bool {
        self.is_admin() || self.0.grants.may_write(path)
    }

    /// A folder on the way to a grant may be seen, with nothing in it but that way.
    fn may_see(&self, folder: &DfsPath) -> bool {
        self.may_read(folder) || self.0.grants.prefixes().any(|granted| granted.starts_with(folder))
    }

    fn check_read(&self, path: &DfsPath) -> Result<(), Refusal> {
        if self.may_read(path) { Ok(()) } else { Err(self.denied_reading(path)) }
    }

    fn check_see(&self, folder: &DfsPath) -> Result<(), Refusal> {
        if self.may_see(folder) { Ok(()) } else { Err(self.denied_reading(folder)) }
    }

    fn check_write(&self, path: &DfsPath) -> Result<(), Refusal> {
        if self.may_write(path) {
            Ok(())
        } else {
            Err(Refusal::MayNotWrite { member: self.0.name.clone(), place: path.into() })
        }
    }

    fn denied_reading(&self, path: &DfsPath) -> Refusal {
        Refusal::MayNotRead { member: self.0.name.clone(), place: path.into() }
    }
}

impl Namespace {
    pub(super) fn change_object(&mut self, caller: &str, change: ObjectChange) -> Answer {
        let who = &self.person(caller)?;
        match change {
            ObjectChange::MakeBucket(path) => self.make_bucket(who, &path),
            ObjectChange::RemoveBucket(path) => self.remove_bucket(who, &path),
            ObjectChange::Mark { path, condition } => self.mark_folder(who, path, condition),
            ObjectChange::Copy { from, tag, to, condition, headers } => {
                self.copy_object(who, (from, tag), to, condition, headers)
            }
            ObjectChange::Remove { key, condition } => self.remove_object(who, &key, condition),
            ObjectChange::BeginUpload { path, headers } => {
                return self.begin_upload(who, path, headers).map(Outcome::Hold);
            }
            ObjectChange::CompleteUpload { upload, parts, tag, condition } => {
                self.complete_upload(who, &upload, &parts, tag, condition)
            }
            ObjectChange::AbortUpload(upload) => self.abort_upload(who, &upload),
            ObjectChange::AddAccessKey { id, secret, owner } => self.add_access_key(who, id, secret, owner),
            ObjectChange::RemoveAccessKey(id) => self.remove_access_key(who, &id),
        }?;
        Ok(Outcome::Done)
    }

    pub fn read_object(&self, caller: &str, read: &ObjectRead) -> Result<ObjectAnswer, Refusal> {
        let who = &self.person(caller)?;
        Ok(match read {
            ObjectRead::Buckets { after } => ObjectAnswer::Buckets(self.list_buckets(who, after)),
            ObjectRead::Bucket(path) => {
                ObjectAnswer::Yes(who.check_see(path).and_then(|()| self.bucket_of(path)).map(drop)?)
            }
            ObjectRead::Object(key) => ObjectAnswer::Object(self.head(who, key)?),
            ObjectRead::Content(path) => {
                ObjectAnswer::Content((self.head(who, &Key::file(path))?, self.describe(&path.into())?))
            }
            ObjectRead::MayPut { path, condition } => ObjectAnswer::Yes(self.check_put(who, path, *condition)?),
            ObjectRead::Objects(query) => ObjectAnswer::Objects(self.list_objects(who, query)?),
            ObjectRead::Uploads { query, after_hold } => {
                ObjectAnswer::Uploads(self.list_uploads(who, query, *after_hold)?)
            }
            ObjectRead::Parts { upload, after, limit } => {
                ObjectAnswer::Parts(self.list_parts(who, upload, *after, *limit)?)
            }
            ObjectRead::AccessKeys { after } => ObjectAnswer::AccessKeys(self.list_access_keys(who, after.as_ref())),
            ObjectRead::Secret(id) => ObjectAnswer::Secret(self.access_key(who, id)?),
        })
    }

    fn person(&self, name: &str) -> Result<Person, Refusal> {
        match self.member(name) {
            None => Err(Refusal::NoSuchMember(crate::path::opening(name))),
            Some(member) if member.revoked => Err(Refusal::Revoked(member.name.clone())),
            Some(member) if matches!(member.role, Role::User | Role::Admin) => Ok(Person(member.clone())),
            Some(member) => Err(ObjectRefusal::NotAPerson(member.name.clone()).into()),
        }
    }

    /// The top-level folder that `path` is, or lies under.
    fn bucket_of(&self, path: &DfsPath) -> Result<FolderId, Refusal> {
        let name = path.names().next().ok_or(Refusal::Root)?;
        match self.tree.get(Tree::ROOT, name) {
            Some(Inode::Folder(id)) => Ok(*id),
            _ => Err(ObjectRefusal::NoSuchBucket(DfsPath::root().child(name)).into()),
        }
    }

    fn head(&self, who: &Person, key: &Key) -> Result<Object, Refusal> {
        if key.is_folder { who.check_see(&key.path) } else { who.check_read(&key.path) }?;
        self.bucket_of(&key.path)?;
        Ok(self.object_at(key).ok_or_else(|| ObjectRefusal::NoSuchKey(key.path.clone()))?)
    }

    fn object_at(&self, key: &Key) -> Option<Object> {
        match (self.find(&(&key.path).into()).ok()?, key.is_folder) {
            (Inode::File(file), false) => Some(label::object_of(&file)),
            (Inode::Folder(id), true) => Some(self.folder_object(id)),
            _ => None,
        }
    }

    fn folder_object(&self, id: FolderId) -> Object {
        Object { size: 0, modified: self.tree.folder(id).modified, tag: Tag::EMPTY, headers: Vec::new() }
    }
}
