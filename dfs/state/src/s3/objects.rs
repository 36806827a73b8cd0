//! Buckets and objects as operations on the namespace: finding, making, copying and removing them.

use alloc::vec::Vec;

use super::metadata;
use super::principal::Principal;
use super::types::{EntityTag, Object, ObjectKey, Precondition, PutOptions};
use crate::namespace::{FolderId, FolderOrigin, Inode, InodeTree};
use crate::{
    Commit, DfsPath, EntryKind, IfExists, Namespace, ObjectRefusal, Place, Refusal, Removal, Timestamp, Usage,
};

/// Commits a write as an object, or in an upload's hold as a part.
pub(crate) fn commit_object(namespace: &mut Namespace, commit: &Commit, terms: &PutOptions) -> Result<(), Refusal> {
    let place = &commit.target.place;
    metadata::check_headers(&terms.headers, place)?;
    if place.hold.is_none() {
        check_key(namespace, &ObjectKey::file(&place.path), terms.condition)?;
    }
    namespace.commit(commit)?;
    relabel(namespace, place, terms.tag, &terms.headers, namespace.now())
}

pub(super) fn make_bucket(namespace: &mut Namespace, who: &Principal, path: &DfsPath) -> Result<(), Refusal> {
    // A user who may write below a bucket would create it with a first file, and so may create it here.
    if !who.0.grants.write.iter().any(|granted| granted.starts_with(path)) {
        who.check_write(path)?;
    }
    namespace.make_folder(&path.into())
}

pub(super) fn remove_bucket(namespace: &mut Namespace, who: &Principal, path: &DfsPath) -> Result<(), Refusal> {
    who.check_write(path)?;
    bucket_of(namespace, path)?;
    if remove_if_empty(namespace, &path.into()) {
        Ok(())
    } else {
        Err(ObjectRefusal::BucketNotEmpty(path.clone()).into())
    }
}

pub(super) fn check_put(
    namespace: &Namespace,
    who: &Principal,
    path: &DfsPath,
    condition: Precondition,
) -> Result<(), Refusal> {
    who.check_write(path)?;
    check_key(namespace, &ObjectKey::file(path), condition)?;
    namespace.check_target(&path.into(), EntryKind::File, IfExists::ReplaceFile)
}

pub(super) fn mark_folder(
    namespace: &mut Namespace,
    who: &Principal,
    path: DfsPath,
    condition: Precondition,
) -> Result<(), Refusal> {
    let place = Place::from(&path);
    if !who.may_write(&path) && who.0.grants.write.iter().any(|granted| granted.starts_with(&path)) {
        // Clients put a marker for every folder on a path. Those above a grant are created with the first key below.
        return check_key(namespace, &ObjectKey { path, is_folder: true }, condition);
    }
    who.check_write(&path)?;
    check_key(namespace, &ObjectKey { path, is_folder: true }, condition)?;
    namespace.make_folders(&place)?;
    namespace.set_origin(&place, FolderOrigin::Marked);
    Ok(())
}

pub(super) fn copy_object(
    namespace: &mut Namespace,
    who: &Principal,
    (from, tag): (DfsPath, EntityTag),
    to: DfsPath,
    condition: Precondition,
    headers: Option<Vec<u8>>,
) -> Result<(), Refusal> {
    if head(namespace, who, &ObjectKey::file(&from))?.tag != tag {
        return Err(ObjectRefusal::SourceChanged(from).into());
    }
    check_put(namespace, who, &to, condition)?;
    let (from, to) = (Place::from(from), Place::from(to));
    let source = namespace.find_file(&from)?;
    let headers = headers.unwrap_or_else(|| metadata::read(&source).1.to_vec());
    metadata::check_headers(&headers, &to)?;
    if from != to {
        namespace.copy_file(&from, &to, IfExists::ReplaceFile)?;
    }
    relabel(namespace, &to, tag, &headers, namespace.now())
}

pub(super) fn set_headers(
    namespace: &mut Namespace,
    who: &Principal,
    path: DfsPath,
    (tag, old): (EntityTag, &[u8]),
    new: &[u8],
) -> Result<(), Refusal> {
    who.check_write(&path)?;
    let object = check_unchanged(namespace, who, &path, (tag, old))?;
    let place = Place::from(path);
    metadata::check_headers(new, &place)?;
    relabel(namespace, &place, tag, new, object.modified)
}

/// The object at `path`, if it still has the ETag and the headers that the caller has read.
pub(super) fn check_unchanged(
    namespace: &Namespace,
    who: &Principal,
    path: &DfsPath,
    (tag, headers): (EntityTag, &[u8]),
) -> Result<Object, Refusal> {
    let object = head(namespace, who, &ObjectKey::file(path))?;
    if object.tag != tag || object.headers != headers {
        return Err(ObjectRefusal::SourceChanged(path.clone()).into());
    }
    Ok(object)
}

pub(super) fn remove_object(
    namespace: &mut Namespace,
    who: &Principal,
    key: &ObjectKey,
    condition: Precondition,
) -> Result<(), Refusal> {
    who.check_write(&key.path)?;
    bucket_of(namespace, &key.path)?;
    if object_at(namespace, key).is_none() {
        return Ok(());
    }
    check_key(namespace, key, condition)?;
    let place = Place::from(&key.path);
    if key.is_folder {
        namespace.set_origin(&place, FolderOrigin::Implied);
    } else {
        namespace.remove(&place, Removal::default())?;
    }
    // S3 has no folders, so the folders that only led to this key are removed with it.
    let upwards = core::iter::successors(Some(place.path), DfsPath::parent).skip(usize::from(!key.is_folder));
    for folder in upwards.take_while(|folder| folder.names().count() > 1 && who.may_write(folder)) {
        let folder = Place::from(folder);
        if namespace.origin(&folder) != Some(FolderOrigin::Implied) || !remove_if_empty(namespace, &folder) {
            break;
        }
    }
    Ok(())
}

/// Whether the key's bucket exists, and what is at the key meets the condition.
fn check_key(namespace: &Namespace, key: &ObjectKey, condition: Precondition) -> Result<(), Refusal> {
    bucket_of(namespace, &key.path)?;
    match (condition, object_at(namespace, key).map(|object| object.tag)) {
        (Precondition::None, _) | (Precondition::Absent, None) | (Precondition::Present, Some(_)) => Ok(()),
        (Precondition::Tagged(wanted), Some(found)) if wanted == found => Ok(()),
        (_, None) => Err(ObjectRefusal::NoSuchKey(key.path.clone()).into()),
        (_, Some(_)) => Err(ObjectRefusal::ConditionFailed(key.path.clone()).into()),
    }
}

/// Sets a file's ETag, headers and time.
fn relabel(
    namespace: &mut Namespace,
    place: &Place,
    tag: EntityTag,
    headers: &[u8],
    modified: Timestamp,
) -> Result<(), Refusal> {
    let mut file = namespace.find_file(place)?;
    let mut attributes = file.attributes().clone();
    attributes.extend(metadata::attributes(file.stamp, tag, headers));
    file.set_attributes(attributes);
    file.modified = modified;
    namespace.rewrite(place, file);
    Ok(())
}

fn remove_if_empty(namespace: &mut Namespace, place: &Place) -> bool {
    matches!(namespace.find(place), Ok(Inode::Folder(id)) if namespace.tree().folder(id).contents == Usage::default())
        && namespace.remove(place, Removal::default().recursive(true).skip_trash(true)).is_ok()
}

/// The top-level folder that `path` is, or lies under.
pub(super) fn bucket_of(namespace: &Namespace, path: &DfsPath) -> Result<FolderId, Refusal> {
    let name = path.names().next().ok_or(Refusal::Root)?;
    match namespace.tree().get(InodeTree::ROOT, name) {
        Some(Inode::Folder(id)) => Ok(*id),
        _ => Err(ObjectRefusal::NoSuchBucket(DfsPath::root().child(name)).into()),
    }
}

pub(super) fn head(namespace: &Namespace, who: &Principal, key: &ObjectKey) -> Result<Object, Refusal> {
    if key.is_folder { who.check_see(&key.path) } else { who.check_read(&key.path) }?;
    bucket_of(namespace, &key.path)?;
    Ok(object_at(namespace, key).ok_or_else(|| ObjectRefusal::NoSuchKey(key.path.clone()))?)
}

fn object_at(namespace: &Namespace, key: &ObjectKey) -> Option<Object> {
    match (namespace.find(&(&key.path).into()).ok()?, key.is_folder) {
        (Inode::File(file), false) => Some(metadata::object_of(&file)),
        (Inode::Folder(id), true) => Some(folder_object(namespace, id)),
        _ => None,
    }
}

pub(super) fn folder_object(namespace: &Namespace, id: FolderId) -> Object {
    Object { size: 0, modified: namespace.tree().folder(id).modified, tag: EntityTag::EMPTY, headers: Vec::new() }
}
