//! Lists buckets and their keys, in the byte order of whole keys. A page's cost depends only on what it shows.

use alloc::borrow::ToOwned;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use super::metadata;
use super::objects::{bucket_of, folder_object};
use super::principal::Principal;
use super::types::{ListPage, ListQuery, ListedKey, Object, PAGE_LIMIT};
use crate::namespace::{FolderId, FolderOrigin, Inode, InodeTree};
use crate::{BadRequest, DfsPath, Namespace, Refusal, Timestamp, Usage};

/// A folder's entry with its relative key: its name, followed by a slash if it is a folder.
type KeyedEntry<'a> = (String, &'a Inode);

pub(super) fn list_buckets(namespace: &Namespace, who: &Principal, after: &str) -> ListPage<(String, Timestamp)> {
    let buckets = namespace.tree().children(InodeTree::ROOT, after).filter_map(|(name, inode)| match inode {
        Inode::Folder(id) if name != after && who.may_see(&DfsPath::root().child(name)) => {
            Some((name.to_owned(), namespace.tree().folder(*id).modified))
        }
        _ => None,
    });
    ListPage::first(PAGE_LIMIT, buckets)
}

pub(super) fn list_objects(
    namespace: &Namespace,
    who: &Principal,
    query: &ListQuery,
) -> Result<ListPage<ListedKey>, Refusal> {
    if query.bucket.names().count() > 1 {
        return Err(BadRequest::NotABucket(query.bucket.clone()).into());
    }
    let wanted = format!("{}/{}", query.bucket, query.prefix);
    let meets = |granted: &DfsPath| {
        let below = format!("{}/", granted.as_str().trim_end_matches('/'));
        below.starts_with(&wanted) || wanted.starts_with(&below)
    };
    if !who.is_admin() && !who.0.grants.prefixes().any(meets) {
        return Err(who.denied_reading(&query.bucket.join(&query.prefix).unwrap_or_else(|_| query.bucket.clone())));
    }
    let bucket = bucket_of(namespace, &query.bucket)?;
    let mut walk = KeyWalk { namespace, who, query, found: Vec::new() };
    let mut from = query.prefix.as_str().max(&query.after).to_owned();
    while let ControlFlow::Break(Some(next)) = walk.folder(bucket, &query.bucket, "", &from) {
        from = next;
    }
    Ok(ListPage::first(query.limit, walk.found.into_iter()))
}

struct KeyWalk<'a> {
    namespace: &'a Namespace,
    who: &'a Principal,
    query: &'a ListQuery,
    /// The keys so far, up to one more than the page holds.
    found: Vec<ListedKey>,
}

/// A walk breaks off with the key from which it is to start again, or with nothing once the page is done.
type WalkStep = ControlFlow<Option<String>>;

impl KeyWalk<'_> {
    /// Visits the folder whose key is `base`, from the key `from` on, which is relative to it.
    fn folder(&mut self, id: FolderId, path: &DfsPath, base: &str, from: &str) -> WalkStep {
        let Self { namespace, who, query, .. } = *self;
        let prefix = query.prefix.as_str();
        let entries: Box<dyn Iterator<Item = KeyedEntry>> = if who.may_read(path) {
            Box::new(in_key_order(namespace.tree(), id, from))
        } else {
            Box::new(on_the_way_to_grants(namespace.tree(), id, path, who, from))
        };
        for (name, inode) in entries {
            let key = [base, &name].concat();
            let is_wanted = key.starts_with(prefix);
            match (inode, query.common_prefix(&key)) {
                _ if !is_wanted && key.as_str() > prefix => return ControlFlow::Break(None),
                (Inode::Folder(_), Some(common)) if common == key => self.show(key, None)?,
                (_, Some(common)) => {
                    // Any number of this entry's neighbours may have the same common prefix.
                    self.show(common.to_owned(), None)?;
                    return ControlFlow::Break(first_key_past(common));
                }
                (Inode::File(file), None) => {
                    self.show(key, Some(Object { headers: Vec::new(), ..metadata::object_of(file) }))?
                }
                (&Inode::Folder(id), None) => {
                    let folder = namespace.tree().folder(id);
                    let is_key = folder.origin == FolderOrigin::Marked || folder.contents == Usage::default();
                    let path = path.child(name.trim_end_matches('/'));
                    if is_wanted && is_key && who.may_read(&path) {
                        self.show(key.clone(), Some(folder_object(namespace, id)))?;
                    }
                    self.folder(id, &path, &key, from.strip_prefix(&name).unwrap_or(""))?;
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// A walk that starts again passes the folders above its first key once more, so only later keys count.
    fn show(&mut self, key: String, object: Option<Object>) -> WalkStep {
        if key > *self.found.last().map_or(&self.query.after, |(last, _)| last) {
            self.found.push((key, object));
        }
        if self.found.len() > self.query.limit.min(PAGE_LIMIT) {
            ControlFlow::Break(None)
        } else {
            ControlFlow::Continue(())
        }
    }
}

/// The least text that sorts after all that start with `prefix`.
fn first_key_past(prefix: &str) -> Option<String> {
    let mut key = prefix.trim_end_matches(char::MAX).to_owned();
    let next = (key.pop()?..=char::MAX).nth(1)?;
    key.push(next);
    Some(key)
}

fn keyed<'a>(name: &str, inode: &'a Inode) -> KeyedEntry<'a> {
    (if matches!(inode, Inode::Folder(_)) { [name, "/"].concat() } else { name.to_owned() }, inode)
}

/// The entries of a folder that have, or may hold, keys from `from` on.
///
/// Names are stored as `a`, `a-b`, `a0`, but a folder `a` has the key `a/`, so it waits until the names pass that.
fn in_key_order<'a>(
    tree: &'a InodeTree,
    folder: FolderId,
    from: &str,
) -> impl Iterator<Item = KeyedEntry<'a>> + use<'a> {
    let first_name = from.split_inclusive('/').next().unwrap_or("");
    let passed_names = first_name.match_indices(|next| next <= '/').map(|(end, _)| &from[..end]);
    let mut waiting: Vec<KeyedEntry> = passed_names
        .filter_map(|name| {
            tree.get(folder, name).filter(|inode| matches!(inode, Inode::Folder(_))).map(|inode| keyed(name, inode))
        })
        .collect();
    let mut stored = tree.children(folder, from).peekable();
    core::iter::from_fn(move || {
        loop {
            let comes_first = |(name, _): &(&str, _)| waiting.last().is_none_or(|(key, _)| *name < key.as_str());
            match stored.next_if(comes_first) {
                Some((name, inode @ Inode::Folder(_))) => waiting.push(keyed(name, inode)),
                Some((name, inode)) => return Some(keyed(name, inode)),
                None => return waiting.pop(),
            }
        }
    })
}

/// As [`in_key_order`], for a folder that `who` may not read.
fn on_the_way_to_grants<'a>(
    tree: &'a InodeTree,
    folder: FolderId,
    path: &DfsPath,
    who: &Principal,
    from: &str,
) -> impl Iterator<Item = KeyedEntry<'a>> + use<'a> {
    let step = |granted: &DfsPath| {
        let rest = granted.relative_to(path)?;
        let name = rest.split('/').next()?;
        let inode = tree.get(folder, name).filter(|inode| name == rest || matches!(inode, Inode::Folder(_)))?;
        Some(keyed(name, inode)).filter(|(key, _)| key.as_str() >= from || key.ends_with('/') && from.starts_with(key))
    };
    who.0.grants.prefixes().filter_map(step).collect::<BTreeMap<_, _>>().into_iter()
}
