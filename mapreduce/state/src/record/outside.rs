//! What the log holds of an output that lies outside the cluster. The files' bytes wait there, where no reader sees
//! them, until the leader has them published.

use alloc::borrow::ToOwned;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_state::{Digest, DigestHasher, DigestedMap};
use serde::{Deserialize, Serialize};

use crate::PublishMode;

pub const S3_SCHEME: &str = "s3://";
pub const FILE_SCHEME: &str = "file://";

/// Whether a job's path names an object in S3 or a file in a shared folder.
pub fn is_outside(path: &str) -> bool {
    path.starts_with(S3_SCHEME) || path.starts_with(FILE_SCHEME)
}

/// Where an output file waits until it is published.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StagedFile {
    /// A multipart upload that has all its parts, with their ETags, and has not been completed.
    Upload { id: String, parts: Vec<String> },
    /// In this folder of the job's work folder.
    InFolder(String),
    /// An earlier run's object, which stays where it is.
    InPlace { version: String },
}

impl Digest for StagedFile {}

/// The files of the committed attempts, by their names in the output.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StagedOutput {
    files: DigestedMap<String, StagedFile>,
    /// The serials of the attempts whose files have been taken out again. As in the DFS, none can be committed twice.
    withdrawn: DigestedMap<u64, ()>,
    /// Set once the output is being published. From then on the files stay the same, and the job cannot be killed.
    pub publishing: Option<PublishMode>,
}

impl StagedOutput {
    pub fn files(&self) -> impl Iterator<Item = &(String, StagedFile)> {
        self.files.iter()
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.files.get(&name.to_owned()).is_some()
    }

    /// Whether a file has this name, or lies in a folder of this name.
    pub fn occupies(&self, name: &str) -> bool {
        let folder = format!("{name}/");
        self.has_file(name) || self.files.iter_from(&folder).next().is_some_and(|(other, _)| other.starts_with(&folder))
    }

    /// Adds a file, unless its name is taken or lies under another file's.
    pub(crate) fn add(&mut self, name: &str, file: StagedFile) -> bool {
        let is_under_file = name.match_indices('/').any(|(end, _)| self.has_file(&name[..end]));
        let is_free = !is_under_file && !self.occupies(name);
        if is_free {
            self.files.insert(name.to_owned(), file);
        }
        is_free
    }

    pub(crate) fn note_withdrawn(&mut self, serial: u64) {
        self.withdrawn.insert(serial, ());
    }

    pub(crate) fn is_withdrawn(&self, serial: u64) -> bool {
        self.withdrawn.get(&serial).is_some()
    }

    pub(crate) fn remove(&mut self, name: &String) {
        self.files.remove(name);
    }
}

impl Digest for StagedOutput {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.files.feed(hasher.add(&self.publishing.is_some()));
        self.withdrawn.feed(hasher);
    }
}

impl core::fmt::Debug for StagedOutput {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{} staged files", self.files.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_refused_if_it_is_taken_by_a_file_or_a_folder() {
        let mut output = StagedOutput::default();
        let added =
            ["a/b", "a.b", "a/b", "a", "a/b/c", "a/c"].map(|name| output.add(name, StagedFile::InFolder("".into())));
        assert_eq!(added, [true, true, false, false, false, true]);
    }
}
