//! The part of the state that serves S3: access keys, multipart uploads, and the operations on objects.
//!
//! A bucket is a top-level folder of the namespace, and an object is a file or a folder below one. Grants are applied
//! here and not by the server, since a listing shows each member different keys.

mod access_keys;
mod command;
mod listing;
mod metadata;
mod objects;
mod part_table;
mod principal;
mod types;
mod uploads;

use chunkmill_state::{Digest, DigestHasher};
use serde::{Deserialize, Serialize};

use self::access_keys::AccessKeys;
pub use self::command::*;
pub(crate) use self::objects::commit_object;
use self::principal::Principal;
pub use self::types::*;
use self::uploads::Uploads;
use crate::{ChangeOutcome, MemberTable, Namespace, Refusal};

/// What S3 needs beyond files. Version 1 stored the same fields in the same order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct S3State {
    pub uploads: Uploads,
    pub access_keys: AccessKeys,
}

impl Digest for S3State {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.uploads.feed(hasher);
        self.access_keys.feed(hasher);
    }
}

impl S3State {
    pub fn apply(
        &mut self,
        namespace: &mut Namespace,
        members: &MemberTable,
        caller: &str,
        change: ObjectChange,
    ) -> Result<ChangeOutcome, Refusal> {
        let who = &Principal::named(members, caller)?;
        match change {
            ObjectChange::MakeBucket(path) => objects::make_bucket(namespace, who, &path),
            ObjectChange::RemoveBucket(path) => objects::remove_bucket(namespace, who, &path),
            ObjectChange::Mark { path, condition } => objects::mark_folder(namespace, who, path, condition),
            ObjectChange::Copy { from, tag, to, condition, headers } => {
                objects::copy_object(namespace, who, (from, tag), to, condition, headers)
            }
            ObjectChange::CopyIfUnchanged { from, tag, old, to, condition, new } => {
                objects::check_unchanged(namespace, who, &from, (tag, &old))?;
                objects::copy_object(namespace, who, (from, tag), to, condition, Some(new))
            }
            ObjectChange::Remove { key, condition } => objects::remove_object(namespace, who, &key, condition),
            ObjectChange::BeginUpload { path, headers } => {
                return self.uploads.begin(namespace, who, path, headers).map(ChangeOutcome::Hold);
            }
            ObjectChange::CompleteUpload { upload, parts, tag, condition } => {
                self.uploads.complete(namespace, who, &upload, &parts, (tag, None), condition)
            }
            ObjectChange::JoinParts { upload, parts, tag, condition, metadata } => {
                self.uploads.complete(namespace, who, &upload, &parts, (tag, Some(&metadata)), condition)
            }
            ObjectChange::SetHeaders { path, tag, old, new } => {
                objects::set_headers(namespace, who, path, (tag, &old), &new)
            }
            ObjectChange::AbortUpload(upload) => self.uploads.abort(namespace, who, &upload),
            ObjectChange::AddAccessKey { id, secret, owner } => {
                self.access_keys.add(members, namespace.now(), who, id, secret, owner)
            }
            ObjectChange::RemoveAccessKey(id) => self.access_keys.remove_as(who, &id),
        }?;
        Ok(ChangeOutcome::Done)
    }

    pub fn read(
        &self,
        namespace: &Namespace,
        members: &MemberTable,
        caller: &str,
        read: &ObjectRead,
    ) -> Result<ObjectAnswer, Refusal> {
        let who = &Principal::named(members, caller)?;
        Ok(match read {
            ObjectRead::Buckets { after } => ObjectAnswer::Buckets(listing::list_buckets(namespace, who, after)),
            ObjectRead::Bucket(path) => {
                who.check_see(path)?;
                ObjectAnswer::Yes(objects::bucket_of(namespace, path).map(drop)?)
            }
            ObjectRead::Object(key) => ObjectAnswer::Object(objects::head(namespace, who, key)?),
            ObjectRead::Content(path) => {
                let object = objects::head(namespace, who, &ObjectKey::file(path))?;
                ObjectAnswer::Content((object, namespace.describe(&path.into())?))
            }
            ObjectRead::MayPut { path, condition } => {
                ObjectAnswer::Yes(objects::check_put(namespace, who, path, *condition)?)
            }
            ObjectRead::Objects(query) => ObjectAnswer::Objects(listing::list_objects(namespace, who, query)?),
            ObjectRead::Uploads { query, after_hold } => {
                ObjectAnswer::Uploads(self.uploads.list(namespace, who, query, *after_hold)?)
            }
            ObjectRead::Parts { upload, after, limit } => {
                ObjectAnswer::Parts(self.uploads.list_parts(namespace, who, upload, *after, *limit)?)
            }
            ObjectRead::AccessKeys { after } => ObjectAnswer::AccessKeys(self.access_keys.list(who, after.as_ref())),
            ObjectRead::Secret(id) => ObjectAnswer::Secret(self.access_keys.get(who, id)?),
            ObjectRead::UploadHeaders(upload) => ObjectAnswer::Headers(self.uploads.headers(namespace, who, upload)?),
            ObjectRead::ObjectParts { key, after, limit } => {
                let object = objects::head(namespace, who, key)?;
                let file = namespace.find_file(&(&key.path).into()).ok();
                ObjectAnswer::ObjectParts((object, file.and_then(|file| part_table::read(&file, *after, *limit))))
            }
        })
    }
}
