//! The steps of which planning and publishing outside the cluster are made. Each may safely be done twice.

use bytes::Bytes;
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_state::{JobFile, PublishMode, StagedFile};
use serde::{Deserialize, Serialize};

/// An object or a file. With a path that ends in a slash, it stands for a folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    /// A whole URI.
    pub path: String,
    pub bytes: u64,
    /// The ETag, or a file's inode and time. A read fails if it is no longer this.
    pub version: String,
    /// Its id in a bucket that keeps versions, if that is known. A read fails if it is no longer the latest.
    pub version_id: Option<String>,
    /// The URI without links, if that is another.
    pub real_path: Option<String>,
    /// Why it cannot be read. That is an error only for a job whose input it is part of.
    pub flaw: Option<String>,
}

impl Object {
    pub fn is_folder(&self) -> bool {
        self.path.ends_with('/')
    }

    pub fn stamp(&self) -> u128 {
        let mut stamp = [0; 16];
        blake3::Hasher::new()
            .update(&self.bytes.to_le_bytes())
            .update(self.version.as_bytes())
            .finalize_xof()
            .fill(&mut stamp);
        u128::from_le_bytes(stamp)
    }

    pub fn to_job_file(&self) -> JobFile {
        let Self { path, bytes, version, version_id, .. } = self.clone();
        let version = version_id.iter().fold(version, |version, id| format!("{version}\n{id}"));
        JobFile { path, bytes, stamp: self.stamp(), version, ..JobFile::default() }
    }

    /// The object that a job's file with this `version` stands for.
    pub fn pinned(path: String, bytes: u64, version: &str) -> Self {
        let (version, id) = version.split_once('\n').map_or((version, None), |(tag, id)| (tag, Some(id.to_owned())));
        Self { path, bytes, version: version.to_owned(), version_id: id, ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StorageRequest {
    /// The object with exactly this path, as a page of one or none. A folder is none.
    Stat(String),
    /// A page of at most `most` objects whose paths start with `prefix`, from the cursor that the last page gave.
    List {
        prefix: String,
        cursor: Option<String>,
        most: u32,
        /// Whether to find the objects' version ids too, which takes more requests.
        pins: bool,
    },
    Read {
        object: Object,
        offset: u64,
        length: u32,
    },
    /// The path without links, as far as it exists.
    Resolve(String),
    /// The indexes of the outputs that an input in a shared folder could read. Each is a URI without links.
    OutputsReached {
        input: String,
        outputs: Vec<String>,
    },
    /// Refuses a path in a shared folder at which no output could be published.
    CheckOutput(String),
    /// Stages copies of an earlier run's files, each under a name in the output.
    StageCopies {
        job: JobId,
        output: String,
        copies: Vec<(Object, String)>,
    },
    /// Completes uploads, which makes them appear. In a shared folder, it moves files into the job's staging folder.
    Collect {
        job: JobId,
        output: String,
        files: Vec<(String, StagedFile)>,
    },
    /// Turns the staging folder into the output, in a shared folder.
    PublishFolder {
        job: JobId,
        output: String,
        mode: PublishMode,
    },
    /// Writes a small file in one step.
    Put {
        path: String,
        bytes: Vec<u8>,
    },
    /// Removes objects from S3.
    Remove(Vec<String>),
    /// Aborts a job's uploads under its output, or removes its work folder.
    CleanUp {
        job: JobId,
        output: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StorageResponse {
    Done,
    Page { objects: Vec<Object>, next: Option<String> },
    Bytes(Bytes),
    Path(String),
    Staged(Vec<StagedFile>),
    Indexes(Vec<usize>),
}

/// Outside storage as planning and publishing use it. Its calls block.
pub trait OutsideStorage: Send + Sync {
    fn ask(&self, request: StorageRequest) -> Result<StorageResponse, OutsideError>;
    /// Returns once no attempt of an ended job runs any more.
    fn stop_attempts(&self, job: JobId);
}

/// Why outside storage could not be used. No message holds credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum OutsideError {
    /// Asking again would not help.
    #[error("{0}")]
    Refused(String),
    /// Asking later, or on another node, may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("cannot read {0}: it has been changed or removed since it was listed; run this again")]
    Changed(String),
    #[error(
        "users may not reach {0} through this cluster; an administrator can change that with \"chunkmill allow {0}\""
    )]
    NotAllowed(String),
    #[error(
        "the job's S3 credentials are kept only in memory, and every process that had them has stopped; run it again"
    )]
    CredentialsLost,
    #[error("the leader changed meanwhile; run this again")]
    LeaderChanged,
}

impl OutsideError {
    pub fn unexpected() -> Self {
        Self::Refused("the answer about outside storage does not fit the request".to_owned())
    }
}
