//! Lists outside storage page by page, and remembers what it has seen, so that each place is listed only once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::sync::{Arc, Mutex, MutexGuard};

use chunkmill_dfs::EntryKind;
use chunkmill_dfs_protocol::pattern::{self, PatternError};
use chunkmill_dfs_state::is_hidden;
use chunkmill_mapreduce_protocol::outside::location::root_and_path;
use chunkmill_mapreduce_protocol::outside::{
    Object, OutsideError, OutsideRequest, OutsideResponse, OutsideStorage, StorageRequest, StorageResponse,
};
use chunkmill_mapreduce_protocol::spec::MAX_INPUT_FILES;

use super::memory::{ListingMemory, Reservation};
use crate::file_tree::{FoundFile, FoundFiles};

const PAGE_OBJECTS: u32 = 50_000;
/// A pattern is matched against all that lies under its start, which may be more than the job reads.
const MAX_LISTED: usize = 4 * MAX_INPUT_FILES;
/// The most that the paths in one answer to a client add up to.
const ANSWER_PATH_BYTES: usize = 4 << 20;

type Outcome<T> = Result<T, OutsideError>;

/// Outside storage as it was when each place was first looked at.
pub struct OutsideListing {
    pub storage: Arc<dyn OutsideStorage>,
    memory: Arc<ListingMemory>,
    seen: Mutex<Seen>,
    /// The pattern about which a client asked last, and its files.
    latest_input: Mutex<Option<(String, Vec<Object>, Reservation)>>,
}

struct Seen {
    reserved: Reservation,
    objects: BTreeMap<String, Object>,
    /// Every object whose path starts with one of these is known. None of them starts with another.
    prefixes: BTreeSet<String>,
    /// Other paths that have been looked up.
    paths: BTreeSet<String>,
}

impl Seen {
    fn covers(&self, path: &str) -> bool {
        let before = self.prefixes.range::<str, _>((Unbounded, Included(path))).next_back();
        before.is_some_and(|prefix| path.starts_with(prefix))
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Object> {
        let from_prefix = self.objects.range::<str, _>((Included(prefix), Unbounded));
        from_prefix.map(|(_, object)| object).take_while(move |object| object.path.starts_with(prefix))
    }
}

impl OutsideListing {
    pub fn new(storage: Arc<dyn OutsideStorage>) -> Self {
        Self::within(ListingMemory::new(usize::MAX, || false), storage)
    }

    /// A listing that shares a bound with others.
    pub fn within(memory: Arc<ListingMemory>, storage: Arc<dyn OutsideStorage>) -> Self {
        let (objects, prefixes, paths) = Default::default();
        let seen = Seen { reserved: Reservation::new(memory.clone()), objects, prefixes, paths };
        Self { storage, memory, seen: seen.into(), latest_input: Mutex::default() }
    }

    pub fn page(&self, request: StorageRequest) -> Outcome<(Vec<Object>, Option<String>)> {
        match self.storage.ask(request)? {
            StorageResponse::Page { objects, next } => Ok((objects, next)),
            _ => Err(OutsideError::unexpected()),
        }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().expect("not poisoned")
    }

    /// Makes sure that all under the prefix is known.
    fn listed(&self, prefix: &str) -> Outcome<MutexGuard<'_, Seen>> {
        let (mut seen, mut cursor) = (self.seen(), None);
        while !seen.covers(prefix) {
            let mut objects;
            (objects, cursor) =
                self.page(StorageRequest::List { prefix: prefix.into(), cursor, most: PAGE_OBJECTS, pins: true })?;
            objects.retain(|object| !seen.objects.contains_key(&object.path));
            seen.reserved.add(&objects)?;
            seen.objects.extend(objects.into_iter().map(|object| (object.path.clone(), object)));
            if seen.objects.len() > MAX_LISTED {
                return Err(OutsideError::Refused(format!(
                    "with {prefix} more than {MAX_LISTED} objects are listed, which is the limit; name longer prefixes"
                )));
            } else if cursor.is_none() {
                let from_prefix = seen.prefixes.range::<str, _>((Included(prefix), Unbounded));
                for longer in Vec::from_iter(from_prefix.take_while(|it| it.starts_with(prefix)).cloned()) {
                    seen.prefixes.remove(&longer);
                }
                seen.prefixes.insert(prefix.to_owned());
            }
        }
        Ok(seen)
    }

    /// All objects under a folder, with hidden ones and those that stand for folders.
    pub fn all_in(&self, folder: &str) -> Outcome<Vec<Object>> {
        let prefix = format!("{folder}/");
        Ok(self.listed(&prefix)?.under(&prefix).cloned().collect())
    }

    pub fn list_once(&self, folder: &str) -> Outcome<()> {
        self.listed(&format!("{folder}/")).map(drop)
    }

    pub fn object(&self, path: &str) -> Outcome<Option<Object>> {
        let mut seen = self.seen();
        if !seen.covers(path) && !seen.paths.contains(path) {
            let found = self.page(StorageRequest::Stat(path.to_owned()))?.0;
            seen.reserved.add(&found)?;
            seen.objects.extend(found.into_iter().map(|object| (path.to_owned(), object)));
            seen.paths.insert(path.to_owned());
        }
        Ok(seen.objects.get(path).cloned())
    }

    /// The path without links, if the file has been listed.
    pub fn real_path(&self, path: &str) -> Option<String> {
        let seen = self.seen();
        let object = seen.objects.get(path).or_else(|| seen.objects.get(&format!("{path}/")))?;
        Some(object.real_path.clone().unwrap_or_else(|| path.to_owned()))
    }

    fn is_folder(&self, path: &str) -> Outcome<bool> {
        let prefix = format!("{path}/");
        Ok(self.listed(&prefix)?.under(&prefix).next().is_some() || root_and_path(path).1.is_empty())
    }

    /// Some programs mark a folder with an empty object of its name, so a folder comes before such an object.
    pub fn kind(&self, path: &str) -> Outcome<Option<EntryKind>> {
        let object = self.object(path)?;
        let is_folder = object.as_ref().is_none_or(|object| object.bytes == 0) && self.is_folder(path)?;
        Ok(if is_folder { Some(EntryKind::Folder) } else { object.map(|_| EntryKind::File) })
    }

    /// The names in a folder that start with `start`.
    pub fn children(&self, folder: &str, start: &str) -> Outcome<Vec<(String, EntryKind)>> {
        let (prefix, mut children) = (format!("{folder}/{start}"), Vec::<(String, EntryKind)>::new());
        for object in self.listed(&prefix)?.under(&prefix) {
            let below = &object.path[folder.len() + 1..];
            let (name, kind) = below.split_once('/').map_or((below, EntryKind::File), |it| (it.0, EntryKind::Folder));
            if below.is_empty() {
                check(object)?;
            } else if children.last().is_none_or(|last| (&last.0[..], last.1) != (name, kind)) {
                children.push((name.to_owned(), kind));
            }
        }
        Ok(children)
    }

    pub fn glob(&self, typed: &str) -> Outcome<Vec<(String, EntryKind)>> {
        let (root, path) = root_and_path(typed);
        let mut folders = OutsideFolders { listing: self, root, error: None };
        let paths = pattern::expand(if path.is_empty() { "/" } else { path }, &mut folders).map_err(|failure| {
            folders.error.take().unwrap_or_else(|| {
                OutsideError::Refused(match failure {
                    PatternError::NoMatch(missing) if pattern::is_pattern(typed) => {
                        format!("{root}{missing} matches no file or folder; check --input")
                    }
                    PatternError::NoMatch(_) => format!("{typed}: no such file or folder; check --input"),
                    other => other.into_refusal(typed).to_string(),
                })
            })
        })?;
        let with_kind =
            |path: String| Ok((folders.uri(&path), self.kind(&folders.uri(&path))?.unwrap_or(EntryKind::File)));
        paths.into_iter().map(with_kind).collect()
    }

    /// A file itself, or the files under a folder, passing over hidden names.
    pub fn find(&self, path: &str) -> Outcome<FoundFiles> {
        let (mut found, prefix) = (FoundFiles::default(), format!("{path}/"));
        let found_file =
            |object: &Object| FoundFile { file: object.to_job_file(), real_path: object.real_path.clone() };
        if self.kind(path)? == Some(EntryKind::File) {
            let object = self.object(path)?.ok_or_else(OutsideError::unexpected)?;
            found.files.push(check(&object).map(|()| found_file(&object))?);
            return Ok(found);
        }
        let seen = self.listed(&prefix)?;
        for object in seen.under(&prefix) {
            let names = object.path[prefix.len()..].split('/');
            if let Some(depth) = names.clone().position(is_hidden) {
                let hidden = || [&prefix[..], &Vec::from_iter(names.take(depth + 1)).join("/")].concat();
                found.hidden.extend((object.bytes > 0).then(hidden));
                continue;
            }
            check(object)?;
            let marks_folder =
                object.is_folder() || object.bytes == 0 && seen.under(&format!("{}/", object.path)).next().is_some();
            found.files.extend((!marks_folder).then(|| found_file(object)));
        }
        found.hidden.dedup();
        Ok(found)
    }

    /// Answers a client. A sync needs more than outside storage, and is not answered here.
    pub fn answer(&self, request: OutsideRequest) -> Outcome<OutsideResponse> {
        let request = match request {
            OutsideRequest::InputFiles { pattern, skip, most } => {
                return self.input_files(pattern, skip as usize, most as usize).map(OutsideResponse::InputFiles);
            }
            OutsideRequest::Read { object, offset, length } => StorageRequest::Read { object, offset, length },
            OutsideRequest::List { prefix, cursor } => {
                StorageRequest::List { prefix, cursor, most: PAGE_OBJECTS, pins: false }
            }
            OutsideRequest::Remove(paths) => StorageRequest::Remove(paths),
            OutsideRequest::Resolve(uri) => StorageRequest::Resolve(uri),
            OutsideRequest::OutputsReached { input, outputs } => StorageRequest::OutputsReached { input, outputs },
            OutsideRequest::Sync(_) | OutsideRequest::IsOwnGateway => return Err(OutsideError::unexpected()),
        };
        Ok(match self.storage.ask(request)? {
            StorageResponse::Bytes(bytes) => OutsideResponse::Bytes(bytes),
            StorageResponse::Page { objects, next } => OutsideResponse::Page { objects, next },
            StorageResponse::Path(uri) => OutsideResponse::Path(uri),
            StorageResponse::Indexes(indexes) => OutsideResponse::Indexes(indexes),
            _ => OutsideResponse::Done,
        })
    }

    fn input_files(&self, pattern: String, skip: usize, most: usize) -> Outcome<Vec<Object>> {
        let mut latest = self.latest_input.lock().expect("not poisoned");
        if latest.as_ref().is_none_or(|(asked, ..)| *asked != pattern) {
            *latest = None;
            let mut objects = Vec::new();
            for (root, _) in self.glob(&pattern)? {
                let files = self.find(&root)?.files.into_iter().map(|found| found.file).filter(|file| file.bytes > 0);
                objects.extend(files.map(|it| Object::pinned(it.path, it.bytes, &it.version)));
            }
            let mut reserved = Reservation::new(self.memory.clone());
            reserved.add(&objects)?;
            *latest = Some((pattern, objects, reserved));
        }
        let (all, mut bytes) = (latest.iter().flat_map(|(_, objects, _)| objects.get(skip..).unwrap_or_default()), 0);
        let fits = |object: &&Object| {
            bytes += object.path.len() + object.version.len() + object.version_id.as_ref().map_or(0, String::len);
            bytes < ANSWER_PATH_BYTES
        };
        Ok(all.take(most).take_while(fits).cloned().collect())
    }
}

fn check(object: &Object) -> Outcome<()> {
    object.flaw.as_ref().map_or(Ok(()), |flaw| Err(OutsideError::Refused(flaw.clone())))
}

/// One bucket, or the nodes' folders, as pattern matching lists them.
struct OutsideFolders<'a> {
    listing: &'a OutsideListing,
    root: &'a str,
    /// Pattern matching keeps only an error's text.
    error: Option<OutsideError>,
}

impl OutsideFolders<'_> {
    fn uri(&self, path: &str) -> String {
        [self.root, path.trim_end_matches('/')].concat()
    }

    fn noting<T>(&mut self, outcome: Outcome<T>) -> Result<T, String> {
        outcome.map_err(|error| self.error.insert(error).to_string())
    }
}

impl pattern::Folders for OutsideFolders<'_> {
    fn exists(&mut self, path: &str) -> Result<bool, String> {
        let kind = self.noting(self.listing.kind(&self.uri(path)))?;
        Ok(if path.ends_with('/') { kind == Some(EntryKind::Folder) } else { kind.is_some() })
    }

    fn names(&mut self, folder: &str, prefix: &str) -> Result<Vec<String>, String> {
        let children = self.noting(self.listing.children(&self.uri(folder), prefix))?;
        Ok(children.into_iter().map(|(name, _)| name).filter(|name| !name.is_empty()).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use chunkmill_mapreduce_state::ids::JobId;

    use super::*;

    /// A bucket that lists 1,000 objects at a time, and counts its requests.
    struct Bucket(BTreeMap<String, u64>, AtomicUsize);

    impl OutsideStorage for Bucket {
        fn ask(&self, request: StorageRequest) -> Outcome<StorageResponse> {
            self.1.fetch_add(1, Ordering::Relaxed);
            let object = |(path, &bytes): (&String, &u64)| Object { path: path.clone(), bytes, ..Object::default() };
            let (objects, next) = match request {
                StorageRequest::Stat(path) => (Vec::from_iter(self.0.get_key_value(&path).map(object)), None),
                StorageRequest::List { prefix, cursor, .. } => {
                    let mut all =
                        self.0.range(cursor.unwrap_or(prefix.clone())..).take_while(|it| it.0.starts_with(&prefix));
                    (all.by_ref().take(1000).map(object).collect(), all.next().map(|it| it.0.clone()))
                }
                _ => unreachable!(),
            };
            Ok(StorageResponse::Page { objects, next })
        }

        fn stop_attempts(&self, _: JobId) {}
    }

    fn bucket(keys: impl IntoIterator<Item = (String, u64)>) -> (Arc<Bucket>, OutsideListing) {
        let objects = keys.into_iter().map(|(key, bytes)| (format!("s3://b/{key}"), bytes)).collect();
        let bucket = Arc::new(Bucket(objects, 0.into()));
        (bucket.clone(), OutsideListing::new(bucket))
    }

    #[test]
    fn folders_markers_and_hidden_names_are_no_input() {
        let keys =
            [("in", 0), ("in/", 0), ("in/a", 1), ("in/d", 0), ("in/d/b", 1), ("in/e", 0), ("in/_x/c", 1), ("in2", 1)];
        let (_, listing) = bucket(keys.map(|(key, bytes)| (key.to_owned(), bytes)));
        let found = listing.find("s3://b/in").unwrap();
        assert_eq!(Vec::from_iter(found.files.iter().map(|it| &it.file.path[7..])), ["in/a", "in/d/b", "in/e"]);
        assert_eq!(found.hidden, ["s3://b/in/_x"]);
        assert_eq!(listing.glob("s3://b/i*/*/b").unwrap(), [("s3://b/in/d/b".to_owned(), EntryKind::File)]);
        assert!(listing.glob("s3://b/i").unwrap_err().to_string().contains("no such file"));
    }

    #[test]
    fn listings_share_one_bound_and_idle_ones_make_way() {
        let (bucket, _) = bucket((0..3000).map(|number| (format!("in/{number}"), 1)));
        let idle = Arc::new(Mutex::new(Vec::new()));
        let evicted = idle.clone();
        let memory = ListingMemory::new(2 << 20, move || evicted.lock().unwrap().pop().is_some());
        let list = || {
            let listing = OutsideListing::within(memory.clone(), bucket.clone());
            listing.list_once("s3://b/in").map(|()| listing)
        };
        let (first, second) = (list().unwrap(), list().unwrap());
        assert!(list().is_err_and(|error| error.to_string().contains("more than 2 MiB")));
        drop(first);
        idle.lock().unwrap().push(list().unwrap());
        assert!(list().is_ok() && idle.lock().unwrap().is_empty());
        assert_eq!(second.find("s3://b/in").unwrap().files.len(), 3000);
    }

    #[test]
    fn many_objects_cost_one_request_for_each_page_however_often_they_are_asked_for() {
        let (bucket, listing) = bucket((0..20_000).map(|number| (format!("in/{number:05}.gz"), 1)));
        for _ in 0..2 {
            let matches = listing.glob("s3://b/in/*.gz").unwrap();
            assert_eq!(matches.iter().map(|(path, _)| listing.find(path).unwrap().files.len()).sum::<usize>(), 20_000);
        }
        assert_eq!(bucket.1.load(Ordering::Relaxed), 20 + 2);
    }
}
