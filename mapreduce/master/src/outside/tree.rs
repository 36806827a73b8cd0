//! One tree of a job's own file system and of outside storage, so that the same rules hold for both.

use std::cell::RefCell;

use chunkmill_dfs::{EntryKind, HoldId};
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::output_names::STAGE_MARK_FILE;
use chunkmill_mapreduce_protocol::outside::{FILE_SCHEME, OutsideError, StorageRequest, StorageResponse, is_outside};
use chunkmill_mapreduce_state::{JobFile, OutputState, SUCCESS_FILE};

use super::listing::OutsideListing;
use crate::file_tree::{FileTree, FoundFiles};

const MAX_MARK_BYTES: u64 = 64 << 10;

pub struct MixedTree<'a> {
    own: &'a dyn FileTree,
    outside: &'a OutsideListing,
    /// An output that has been published already, and so stands for the job's collection.
    published: Option<&'a str>,
    /// The first error of a method that cannot return one.
    error: RefCell<Option<OutsideError>>,
}

impl<'a> MixedTree<'a> {
    /// Does `work` on the mixed tree, or on `own` alone if the job has nothing outside. If some of outside storage could
    /// not be seen meanwhile, that is the result.
    pub fn run<T>(
        own: &'a dyn FileTree,
        outside: Option<&'a OutsideListing>,
        work: impl FnOnce(&dyn FileTree) -> Result<T, PlanError>,
    ) -> Result<T, PlanError> {
        let Some(outside) = outside else { return work(own) };
        let tree = Self { own, outside, published: None, error: RefCell::default() };
        let outcome = work(&tree);
        tree.error.into_inner().map_or(outcome, |error| Err(error.into()))
    }

    /// The tree after a job's files have been published to `output`.
    pub fn after_publishing(own: &'a dyn FileTree, outside: &'a OutsideListing, output: &'a str) -> Self {
        Self { own, outside, published: Some(output), error: RefCell::default() }
    }

    fn noting<T>(&self, outcome: Result<T, OutsideError>) -> Option<T> {
        outcome.map_err(|error| _ = self.error.borrow_mut().get_or_insert(error)).ok()
    }

    /// Lists no more of the output than its start.
    fn inspect(&self, output: &str) -> Result<OutputState, OutsideError> {
        if output.starts_with(FILE_SCHEME) {
            self.outside.storage.ask(StorageRequest::CheckOutput(output.to_owned()))?;
        }
        let prefix = format!("{output}/");
        let page_after =
            |cursor| self.outside.page(StorageRequest::List { prefix: prefix.clone(), cursor, most: 2, pins: false });
        let (mut start, mut cursor) = page_after(None)?;
        // A page may be short or empty and still have a next one, as in a bucket with many delete markers.
        while start.len() < 2 && cursor.is_some() {
            let page;
            (page, cursor) = page_after(cursor)?;
            start.extend(page);
        }
        let stat = |path: String| Ok::<_, OutsideError>(self.outside.page(StorageRequest::Stat(path))?.0.pop());
        if start.is_empty() {
            let kind = stat(output.to_owned())?.map(|_| EntryKind::File);
            return Ok(OutputState { kind, is_empty: true, is_finished: false, mark: None });
        }
        let mut mark = None;
        if let Some(object) = stat(prefix.clone() + STAGE_MARK_FILE)?.filter(|it| it.bytes <= MAX_MARK_BYTES) {
            let read = StorageRequest::Read { offset: 0, length: object.bytes as u32, object };
            mark = if let StorageResponse::Bytes(bytes) = self.outside.storage.ask(read)? {
                Some(bytes.into())
            } else {
                None
            };
        }
        let is_empty = start.iter().all(|object| object.path == prefix);
        Ok(OutputState {
            kind: Some(EntryKind::Folder),
            is_empty,
            is_finished: stat(prefix + SUCCESS_FILE)?.is_some(),
            mark,
        })
    }
}

impl FileTree for MixedTree<'_> {
    fn output_state(&self, output: &str) -> OutputState {
        if !is_outside(output) {
            return self.own.output_state(output);
        }
        let unknown = OutputState { kind: None, is_empty: true, is_finished: false, mark: None };
        self.noting(self.inspect(output)).unwrap_or(unknown)
    }

    fn check_ancestors(&self, path: &str) -> Result<(), PlanError> {
        if is_outside(path) { Ok(()) } else { self.own.check_ancestors(path) }
    }

    fn kind(&self, path: &str) -> Option<EntryKind> {
        if is_outside(path) { self.noting(self.outside.kind(path))? } else { self.own.kind(path) }
    }

    fn children(&self, folder: &str) -> Result<Vec<(String, EntryKind)>, PlanError> {
        if is_outside(folder) { Ok(self.outside.children(folder, "")?) } else { self.own.children(folder) }
    }

    fn glob(&self, owner: &str, pattern: &str) -> Result<Vec<(String, EntryKind)>, PlanError> {
        if is_outside(pattern) { Ok(self.outside.glob(pattern)?) } else { self.own.glob(owner, pattern) }
    }

    fn find(&self, path: &str, stamped: bool) -> Result<FoundFiles, PlanError> {
        if is_outside(path) { Ok(self.outside.find(path)?) } else { self.own.find(path, stamped) }
    }

    fn collected(&self, hold: Option<HoldId>, output: &str) -> Result<Vec<JobFile>, PlanError> {
        self.published.map_or_else(|| self.own.collected(hold, output), |output| self.files(output, true))
    }

    fn stamp(&self, path: &str) -> Option<u128> {
        if !is_outside(path) {
            return self.own.stamp(path);
        }
        self.outside.object(path).ok()?.filter(|object| object.flaw.is_none()).map(|object| object.stamp())
    }

    fn collected_stamp(&self, hold: Option<HoldId>, name: &str) -> Option<u128> {
        self.published
            .map_or_else(|| self.own.collected_stamp(hold, name), |output| self.stamp(&format!("{output}/{name}")))
    }

    fn absolute(&self, path: &str) -> Option<String> {
        if is_outside(path) { Some(path.trim_end_matches('/').to_owned()) } else { self.own.absolute(path) }
    }

    fn upload(&self, hold: HoldId, name: &str) -> Result<JobFile, PlanError> {
        self.own.upload(hold, name)
    }

    fn resolve(&self, path: &str) -> String {
        if !path.starts_with(FILE_SCHEME) {
            return if is_outside(path) { path.to_owned() } else { self.own.resolve(path) };
        }
        let ask = || match self.noting(self.outside.storage.ask(StorageRequest::Resolve(path.to_owned())))? {
            StorageResponse::Path(real) => Some(real),
            _ => None,
        };
        self.outside.real_path(path).or_else(ask).unwrap_or_else(|| path.to_owned())
    }
}
