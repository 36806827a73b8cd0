//! A simulated S3 bucket, which some jobs write. A leader may fall at any of its requests to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use chunkmill_mapreduce_protocol::outside::{Object, OutsideError, OutsideStorage, StorageRequest, StorageResponse};
use chunkmill_mapreduce_state::StagedFile;
use chunkmill_mapreduce_state::ids::JobId;

/// Clones share it.
#[derive(Clone, Default)]
pub(super) struct SharedBucket(Arc<Mutex<Bucket>>);

#[derive(Default)]
pub(super) struct Bucket {
    pub objects: BTreeMap<String, Content>,
    /// The open uploads by their ids, each with its path.
    pub uploads: BTreeMap<String, (String, Content)>,
    opened: u64,
    /// No attempt of these jobs runs any more.
    stopped: BTreeSet<JobId>,
    /// The leaders of earlier terms can neither reach the bucket nor log anything.
    pub first_live_term: u64,
    /// The leader falls after so many more of its changes.
    pub changes_left: Option<u32>,
}

#[derive(Clone, Default)]
pub(super) struct Content {
    /// Stands for the bytes of a part.
    pub stamp: u128,
    bytes: Vec<u8>,
    writer: Option<JobId>,
}

impl SharedBucket {
    pub fn lock(&self) -> MutexGuard<'_, Bucket> {
        self.0.lock().expect("not poisoned")
    }

    /// The bucket as the leader of a term reaches it.
    pub fn for_term(&self, term: u64) -> Arc<dyn OutsideStorage> {
        Arc::new(LeadersStorage { bucket: self.clone(), term })
    }
}

impl Bucket {
    /// An attempt's file, unless its job has been stopped.
    pub fn stage(&mut self, job: JobId, path: String, stamp: u128) -> Option<StagedFile> {
        if self.stopped.contains(&job) {
            return None;
        }
        self.opened += 1;
        self.uploads.insert(self.opened.to_string(), (path, Content { stamp, bytes: Vec::new(), writer: Some(job) }));
        Some(StagedFile::Upload { id: self.opened.to_string(), parts: Vec::new() })
    }

    /// The names and the stamps of the objects in an output that are not hidden by a dot.
    pub fn files_in(&self, output: &str) -> Vec<(String, u128)> {
        let name = |path: &String| Some(path.strip_prefix(output)?.strip_prefix('/')?.to_owned());
        let files = self.objects.iter().filter_map(|(path, content)| Some((name(path)?, content.stamp)));
        files.filter(|(name, _)| !name.starts_with('.')).collect()
    }

    fn page(&self, is_wanted: impl Fn(&str) -> bool) -> StorageResponse {
        let object = |(path, content): (&String, &Content)| {
            Object::pinned(path.clone(), content.bytes.len().max(1) as u64, &content.stamp.to_string())
        };
        StorageResponse::Page {
            objects: self.objects.iter().filter(|it| is_wanted(it.0)).map(object).collect(),
            next: None,
        }
    }

    fn complete(&mut self, job: JobId, path: String, file: StagedFile) -> Result<(), OutsideError> {
        let is_done = match file {
            StagedFile::Upload { id, .. } => {
                self.objects.extend(self.uploads.remove(&id));
                self.objects.get(&path).is_some_and(|content| content.writer == Some(job))
            }
            StagedFile::InPlace { version } => {
                self.objects.get(&path).is_some_and(|it| it.stamp.to_string() == version)
            }
            StagedFile::InFolder(_) => false,
        };
        if is_done { Ok(()) } else { Err(OutsideError::Changed(path)) }
    }

    fn change(&mut self, term: u64) -> Result<&mut Self, OutsideError> {
        if self.changes_left == Some(0) {
            (self.changes_left, self.first_live_term) = (None, term + 1);
            return Err(OutsideError::LeaderChanged);
        }
        self.changes_left = self.changes_left.map(|left| left - 1);
        Ok(self)
    }
}

struct LeadersStorage {
    bucket: SharedBucket,
    term: u64,
}

impl OutsideStorage for LeadersStorage {
    fn ask(&self, request: StorageRequest) -> Result<StorageResponse, OutsideError> {
        let (mut bucket, term) = (self.bucket.lock(), self.term);
        if term < bucket.first_live_term {
            return Err(OutsideError::LeaderChanged);
        }
        match request {
            StorageRequest::Stat(wanted) => return Ok(bucket.page(|path| path == wanted)),
            StorageRequest::List { prefix, .. } => return Ok(bucket.page(|path| path.starts_with(&prefix))),
            StorageRequest::Read { object, .. } => {
                return Ok(StorageResponse::Bytes(bucket.objects[&object.path].bytes.clone().into()));
            }
            StorageRequest::StageCopies { copies, .. } => {
                // A simulated job reuses only its own output, under the same names.
                let in_place = copies.into_iter().map(|(source, _)| StagedFile::InPlace { version: source.version });
                return Ok(StorageResponse::Staged(in_place.collect()));
            }
            StorageRequest::Collect { job, output, files } => {
                for (name, file) in files {
                    bucket.change(term)?.complete(job, format!("{output}/{name}"), file)?;
                }
            }
            StorageRequest::Put { path, bytes } => {
                bucket.change(term)?.objects.insert(path, Content { bytes, ..Content::default() });
            }
            StorageRequest::Remove(paths) => bucket.change(term)?.objects.retain(|path, _| !paths.contains(path)),
            StorageRequest::CleanUp { job, .. } => {
                bucket.change(term)?.uploads.retain(|_, (_, content)| content.writer != Some(job));
            }
            _ => return Err(OutsideError::unexpected()),
        }
        Ok(StorageResponse::Done)
    }

    fn stop_attempts(&self, job: JobId) {
        self.bucket.lock().stopped.insert(job);
    }
}
