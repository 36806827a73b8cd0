//! Multipart uploads. Each is a hold whose files are its parts, and completing it joins their extents.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use chunkmill_state::{Digest, Hasher, PagedMap, Table};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::super::Namespace;
use super::super::inode::{File, Inode};
use super::{Person, label};
use crate::object::{Condition, Listing, MAX_PARTS, Object, ObjectRefusal, Query, Tag, UPLOAD_LIFETIME, Upload};
use crate::{DfsPath, Extent, HoldId, Mark, Place, Refusal, Timestamp};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in super::super) struct Uploads {
    by_hold: Table<HoldId, Begun>,
    by_path: PagedMap<(String, HoldId), ()>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Begun {
    path: DfsPath,
    owner: String,
    at: Timestamp,
    headers: Vec<u8>,
}

impl Digest for Begun {}

impl Digest for Uploads {
    fn feed(&self, hasher: &mut Hasher) {
        self.by_hold.feed(hasher);
    }
}

impl Uploads {
    /// Is told of every hold that ends.
    pub fn forget(&mut self, hold: HoldId) {
        if let Some(begun) = self.by_hold.remove(&hold) {
            self.by_path.remove(&(begun.path.to_string(), hold));
        }
    }
}

impl Namespace {
    pub(super) fn begin_upload(&mut self, who: &Person, path: DfsPath, headers: Vec<u8>) -> Result<HoldId, Refusal> {
        self.check_put(who, &path, Condition::None)?;
        label::check_headers(&headers, &(&path).into())?;
        let hold = self.create_hold(&who.0.name, Some(self.uptime + UPLOAD_LIFETIME));
        self.uploads.by_path.insert((path.to_string(), hold), ());
        self.uploads.by_hold.insert(hold, Begun { path, owner: who.0.name.clone(), at: self.now, headers });
        Ok(hold)
    }

    pub(super) fn complete_upload(
        &mut self,
        who: &Person,
        upload: &Upload,
        parts: &[(u16, Tag)],
        tag: Tag,
        condition: Condition,
    ) -> Result<(), Refusal> {
        let begun = self.begun(who, upload)?;
        if !parts.is_sorted_by(|(one, _), (next, _)| one < next) || parts.len() > MAX_PARTS.into() {
            return Err(ObjectRefusal::PartsOutOfOrder.into());
        }
        let target = Place::from(&upload.path);
        let (mut extents, mut stamps) = (Vec::new(), Xxh3::new());
        for &(number, tag) in parts {
            let part = self.find_file(&upload.part(number)).ok().filter(|part| label::read(part).0 == tag);
            let part = part.ok_or(ObjectRefusal::NoSuchPart(number))?;
            if extents.len() + part.extents().len() > Extent::MAX_PER_FILE {
                return Err(Refusal::FileTooLarge(target));
            }
            extents.extend_from_slice(part.extents());
            stamps.update(&part.stamp.to_bytes());
        }
        self.check_put(who, &upload.path, condition)?;
        let stamp = stamps.digest128().into();
        let attributes = label::attributes(stamp, tag, &begun.headers);
        self.add_file(&target, File::new(self.now, stamp, self.settings.replicas, extents, attributes));
        self.drop_hold(upload.hold);
        Ok(())
    }

    pub(super) fn abort_upload(&mut self, who: &Person, upload: &Upload) -> Result<(), Refusal> {
        self.begun(who, upload)?;
        self.drop_hold(upload.hold);
        Ok(())
    }

    pub(super) fn list_uploads(
        &self,
        who: &Person,
        query: &Query,
        after_hold: Option<HoldId>,
    ) -> Result<Listing<(Upload, Timestamp)>, Refusal> {
        who.check_see(&query.bucket)?;
        self.bucket_of(&query.bucket)?;
        let [prefix, after] = [&query.prefix, &query.after].map(|key| format!("{}/{key}", query.bucket));
        let last_hold = HoldId(Mark { serial: u64::MAX, era: u64::MAX });
        let cursor = (prefix.clone(), HoldId(Mark::default())).max((after, after_hold.unwrap_or(last_hold)));
        let wanted =
            self.uploads.by_path.iter_after(Some(&cursor)).take_while(|((path, _), ())| path.starts_with(&prefix));
        let uploads = wanted.filter_map(|&((_, hold), ())| {
            let begun = self.uploads.by_hold.get(&hold).filter(|begun| who.speaks_for(&begun.owner))?;
            Some((Upload { path: begun.path.clone(), hold }, begun.at))
        });
        Ok(Listing::first(query.limit, uploads))
    }

    pub(super) fn list_parts(
        &self,
        who: &Person,
        upload: &Upload,
        after: u16,
        limit: usize,
    ) -> Result<Listing<(u16, Object)>, Refusal> {
        self.begun(who, upload)?;
        let first = upload.part(after.saturating_add(1));
        let names = self.tree.children(self.root_of(&first)?, first.path.name().unwrap_or(""));
        let parts = names.filter_map(|(name, inode)| match inode {
            Inode::File(file) => Some((name.parse().ok()?, label::object_of(file))),
            Inode::Folder(_) => None,
        });
        Ok(Listing::first(limit, parts))
    }

    fn begun(&self, who: &Person, upload: &Upload) -> Result<&Begun, Refusal> {
        who.check_write(&upload.path)?;
        // A hold with no expiry has passed to a job, and is no longer the upload's to end.
        let is_leased = self.holds.get(upload.hold).is_some_and(|hold| hold.expires.is_some());
        let begun = self.uploads.by_hold.get(&upload.hold).filter(|_| is_leased);
        let begun = begun.filter(|begun| begun.path == upload.path && who.speaks_for(&begun.owner));
        Ok(begun.ok_or_else(|| ObjectRefusal::NoSuchUpload(upload.path.clone()))?)
    }
}
