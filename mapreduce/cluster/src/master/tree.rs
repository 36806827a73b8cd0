//! What the job table needs of a file system, so that the same rules hold in the DFS and under `--local`.

use chunkmill_dfs::{EntryKind, HoldId};

use super::splits::InputFile;

pub const SUCCESS_FILE: &str = "_SUCCESS";

/// Paths are absolute and tidy. An error is a whole message.
pub trait Tree {
    fn kind(&self, path: &str) -> Option<EntryKind>;
    /// The names in a folder, hidden ones too, in any order.
    fn children(&self, folder: &str) -> Result<Vec<(String, EntryKind)>, String>;
    /// Never empty, and only what a job of this owner may read.
    fn glob(&self, owner: &str, pattern: &str) -> Result<Vec<(String, EntryKind)>, String>;
    /// A file itself, or the files under a folder in byte order, passing over hidden names.
    /// Where stamps are costly, they are zero unless asked for.
    fn files(&self, path: &str, stamped: bool) -> Result<Vec<InputFile>, String>;
    /// The path by which two names of one file are seen to be the same.
    fn resolve(&self, path: &str) -> String;
    /// Whether a folder could be put here, were nothing in the way at the path itself.
    fn check_parents(&self, path: &str) -> Result<(), String>;
    /// What a pipeline stage noted on the folder that it wrote.
    fn mark(&self, folder: &str) -> Option<Vec<u8>>;
}

/// A tree in which each job has a private place: attempts write into folders of their own there, and winners'
/// files are collected in one folder, which becomes the output. `hold` is what [`Workspace::open`] returned.
pub trait Workspace: Tree {
    /// Makes the place, and keeps the job's files as they are now for as long as it lasts.
    fn open(&mut self, owner: &str, pins: &[Pin<'_>]) -> Result<Option<HoldId>, String>;
    /// Moves a file from an attempt's folder into the collection.
    fn collect(&mut self, hold: Option<HoldId>, attempt_folder: &str, name: &str) -> Result<(), String>;
    /// Removes a file from the collection, if it is there, with the folders that this leaves empty.
    fn withdraw(&mut self, hold: Option<HoldId>, name: &str);
    /// Adds `_SUCCESS` to the collection, and the mark if there is one.
    fn seal(&mut self, hold: Option<HoldId>, mark: Option<Vec<u8>>) -> Result<(), String>;
    /// Moves the collection, or with a name one thing in it, to `to` in one step.
    fn publish(&mut self, hold: Option<HoldId>, name: Option<&str>, to: &str, replace: bool) -> Result<(), String>;
    fn remove(&mut self, path: &str);
    fn set_mark(&mut self, folder: &str, mark: Vec<u8>) -> Result<(), String>;
    /// Gives the place up. The pinned files of a failed job stay for a while, for a replay.
    fn close(&mut self, hold: Option<HoldId>, keep_pins: bool);
}

/// A file that a job reads, and its name in the job's private place.
pub struct Pin<'a> {
    /// The hold of an upload; absent for a path in the tree.
    pub source_hold: Option<HoldId>,
    pub source: &'a str,
    pub name: String,
}

/// Whether `path` is `folder` or lies in it.
pub fn is_within(path: &str, folder: &str) -> bool {
    std::path::Path::new(path).starts_with(folder)
}
