//! What planning and publication read of a file system, so that the DFS and `--local` follow the same rules.

use chunkmill_dfs::{EntryKind, HoldId};
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_state::{JobFile, OutputState};

/// What a job reads of a file or a folder, and what it does not.
#[derive(Default)]
pub struct FoundFiles {
    pub files: Vec<FoundFile>,
    /// The outermost hidden files and folders, but for empty files.
    pub hidden: Vec<String>,
}

pub struct FoundFile {
    pub file: JobFile,
    /// The path without links or `..`, if that is another than the file's.
    pub real_path: Option<String>,
}

/// A read-only view of a file system. Paths are absolute and normalised.
pub trait FileTree {
    /// What lies at the path of an output.
    fn output_state(&self, output: &str) -> OutputState;
    /// Refuses a path that could not be made, such as one below a file.
    fn check_ancestors(&self, path: &str) -> Result<(), PlanError>;
    fn kind(&self, path: &str) -> Option<EntryKind>;
    /// The names in a folder, hidden ones too, in any order.
    fn children(&self, folder: &str) -> Result<Vec<(String, EntryKind)>, PlanError>;
    /// Never empty, and only what a job of this owner may read.
    fn glob(&self, owner: &str, pattern: &str) -> Result<Vec<(String, EntryKind)>, PlanError>;
    /// A file itself, or the files under a folder in byte order, passing over hidden names.
    /// Where stamps are costly, they are zero unless asked for.
    fn find(&self, path: &str, stamped: bool) -> Result<FoundFiles, PlanError>;
    /// The files that [`FileTree::find`] finds.
    fn files(&self, path: &str, stamped: bool) -> Result<Vec<JobFile>, PlanError> {
        Ok(self.find(path, stamped)?.files.into_iter().map(|found| found.file).collect())
    }
    /// As [`FileTree::files`] for a job's collection, with paths as they would be in `output`.
    fn collected(&self, hold: Option<HoldId>, output: &str) -> Result<Vec<JobFile>, PlanError>;
    /// The stamp of the file at this path, if there is one that can be read.
    fn stamp(&self, path: &str) -> Option<u128>;
    /// As [`FileTree::stamp`], for a file in a job's collection.
    fn collected_stamp(&self, hold: Option<HoldId>, name: &str) -> Option<u128>;
    /// A path as the user typed it, spelt as [`FileTree::glob`] spells its matches.
    fn absolute(&self, path: &str) -> Option<String>;
    /// A file that the submitter has put into a hold.
    fn upload(&self, hold: HoldId, name: &str) -> Result<JobFile, PlanError>;
    /// The path by which two names of one file are seen to be the same.
    fn resolve(&self, path: &str) -> String;
}
