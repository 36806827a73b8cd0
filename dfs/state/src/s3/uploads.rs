//! Multipart uploads. Each is a hold whose files are its parts, and completing it joins their extents.

use alloc::borrow::ToOwned;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use chunkmill_state::{Digest, DigestHasher, DigestedMap, PagedMap};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::objects::{bucket_of, check_put};
use super::principal::Principal;
use super::types::{
    EntityTag, ListPage, ListQuery, MAX_PARTS, MultipartUpload, Object, Precondition, UPLOAD_LIFETIME, UploadMetadata,
};
use super::{metadata, part_table};
use crate::namespace::{FileInode, Inode, PART_TABLE_ATTRIBUTE};
use crate::{DfsPath, Extent, HoldId, LogPosition, Namespace, ObjectRefusal, Place, QuotaUse, Refusal, Timestamp};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Uploads {
    by_hold: DigestedMap<HoldId, OpenUpload>,
    by_path: PagedMap<(String, HoldId), ()>,
}

#[derive(Clone, Serialize, Deserialize)]
struct OpenUpload {
    path: DfsPath,
    owner: String,
    at: Timestamp,
    headers: Vec<u8>,
}

impl Digest for OpenUpload {}

impl Digest for Uploads {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.by_hold.feed(hasher);
    }
}

impl Uploads {
    /// Drops the record of the upload whose hold has ended, if the hold was an upload's.
    pub fn forget(&mut self, hold: HoldId) {
        if let Some(open) = self.by_hold.remove(&hold) {
            self.by_path.remove(&(open.path.to_string(), hold));
        }
    }

    /// The object that a part is for, and its size with all the other parts.
    pub fn destination_of(&self, namespace: &Namespace, part: &Place) -> Option<(Place, QuotaUse)> {
        let (hold, bytes) = (part.hold?, |place: &Place| namespace.usage(place).map_or(0, |usage| usage.bytes));
        let open = self.by_hold.get(&hold)?;
        Some(((&open.path).into(), QuotaUse::file(bytes(&hold.into()).saturating_sub(bytes(part)))))
    }

    pub(super) fn begin(
        &mut self,
        namespace: &mut Namespace,
        who: &Principal,
        path: DfsPath,
        headers: Vec<u8>,
    ) -> Result<HoldId, Refusal> {
        check_put(namespace, who, &path, Precondition::None)?;
        metadata::check_headers(&headers, &(&path).into())?;
        let hold = namespace.create_hold(&who.0.name, Some(namespace.uptime() + UPLOAD_LIFETIME));
        self.by_path.insert((path.to_string(), hold), ());
        self.by_hold.insert(hold, OpenUpload { path, owner: who.0.name.clone(), at: namespace.now(), headers });
        Ok(hold)
    }

    pub(super) fn complete(
        &self,
        namespace: &mut Namespace,
        who: &Principal,
        upload: &MultipartUpload,
        parts: &[(u16, EntityTag)],
        (tag, described): (EntityTag, Option<&UploadMetadata>),
        condition: Precondition,
    ) -> Result<(), Refusal> {
        let open = self.find(namespace, who, upload)?;
        if !parts.is_sorted_by(|(one, _), (next, _)| one < next) || parts.len() > MAX_PARTS.into() {
            return Err(ObjectRefusal::PartsOutOfOrder.into());
        }
        let target = Place::from(&upload.path);
        let (mut extents, mut stamps, mut ends) = (Vec::new(), Xxh3::new(), Vec::new());
        for &(number, tag) in parts {
            let part = namespace.find_file(&upload.part(number)).ok().filter(|part| metadata::read(part).0 == tag);
            let part = part.ok_or(ObjectRefusal::NoSuchPart(number))?;
            if extents.len() + part.extents().len() > Extent::MAX_PER_FILE {
                return Err(Refusal::FileTooLarge(target));
            }
            extents.extend_from_slice(part.extents());
            stamps.update(&part.stamp.to_bytes());
            ends.push(ends.last().unwrap_or(&0) + part.length());
        }
        check_put(namespace, who, &upload.path, condition)?;
        namespace.check_quota(&target, QuotaUse::file(Extent::length_of(&extents)))?;
        let stamp = stamps.digest128().into();
        let headers = described.map_or(&open.headers, |described| &described.headers);
        metadata::check_headers(headers, &target)?;
        let mut attributes = metadata::attributes(stamp, tag, headers);
        if let Some(described) = described {
            attributes.insert(PART_TABLE_ATTRIBUTE.to_owned(), part_table::encode(stamp, &ends, described)?);
            namespace.trigger_compaction();
        }
        namespace.add_file(
            &target,
            FileInode::new(namespace.now(), stamp, namespace.policy().replicas, extents, attributes),
        );
        namespace.drop_hold(upload.hold);
        Ok(())
    }

    pub(super) fn abort(
        &self,
        namespace: &mut Namespace,
        who: &Principal,
        upload: &MultipartUpload,
    ) -> Result<(), Refusal> {
        self.find(namespace, who, upload)?;
        namespace.drop_hold(upload.hold);
        Ok(())
    }

    pub(super) fn headers(
        &self,
        namespace: &Namespace,
        who: &Principal,
        upload: &MultipartUpload,
    ) -> Result<Vec<u8>, Refusal> {
        self.find(namespace, who, upload).map(|open| open.headers.clone())
    }

    pub(super) fn list(
        &self,
        namespace: &Namespace,
        who: &Principal,
        query: &ListQuery,
        after_hold: Option<HoldId>,
    ) -> Result<ListPage<(MultipartUpload, Timestamp)>, Refusal> {
        who.check_see(&query.bucket)?;
        bucket_of(namespace, &query.bucket)?;
        let [prefix, after] = [&query.prefix, &query.after].map(|key| format!("{}/{key}", query.bucket));
        let last_hold = HoldId(LogPosition { serial: u64::MAX, era: u64::MAX });
        let cursor = (prefix.clone(), HoldId(LogPosition::default())).max((after, after_hold.unwrap_or(last_hold)));
        let wanted = self.by_path.iter_after(Some(&cursor)).take_while(|((path, _), ())| path.starts_with(&prefix));
        let uploads = wanted.filter_map(|&((_, hold), ())| {
            let open = self.by_hold.get(&hold).filter(|open| who.speaks_for(&open.owner))?;
            Some((MultipartUpload { path: open.path.clone(), hold }, open.at))
        });
        Ok(ListPage::first(query.limit, uploads))
    }

    pub(super) fn list_parts(
        &self,
        namespace: &Namespace,
        who: &Principal,
        upload: &MultipartUpload,
        after: u16,
        limit: usize,
    ) -> Result<ListPage<(u16, Object)>, Refusal> {
        self.find(namespace, who, upload)?;
        let first = upload.part(after.saturating_add(1));
        let names = namespace.tree().children(namespace.root_of(&first)?, first.path.name().unwrap_or(""));
        let parts = names.filter_map(|(name, inode)| match inode {
            Inode::File(file) => Some((name.parse().ok()?, metadata::object_of(file))),
            Inode::Folder(_) => None,
        });
        Ok(ListPage::first(limit, parts))
    }

    fn find(&self, namespace: &Namespace, who: &Principal, upload: &MultipartUpload) -> Result<&OpenUpload, Refusal> {
        who.check_write(&upload.path)?;
        // A hold with no expiry has passed to a job, and is no longer the upload's to end.
        let is_leased = namespace.has_hold(upload.hold) && !namespace.is_job_hold(upload.hold);
        let open = self.by_hold.get(&upload.hold).filter(|_| is_leased);
        let open = open.filter(|open| open.path == upload.path && who.speaks_for(&open.owner));
        Ok(open.ok_or_else(|| ObjectRefusal::NoSuchUpload(upload.path.clone()))?)
    }
}
