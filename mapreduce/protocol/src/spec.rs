//! A job as it is submitted: everything that the user chose, and what its program said of itself.

use std::collections::BTreeMap;
use std::time::Duration;

use chunkmill_task::protocol::{Codec, CsvOptions, Description, JobConfig, TableOptions};
use serde::{Deserialize, Serialize};

use crate::each_file::EachFile;
use crate::error::UnreadableSpec;
use crate::existing_table::ExistingTable;
use crate::labels::Labels;
use crate::outside::OutsideOptions;
use crate::resources::Resources;
use crate::workflow::Workflow;

pub const MAX_MAPS: u64 = 1_000_000;
pub const MAX_COUNTERS: usize = 1_000;
pub const MAX_INPUT_FILES: usize = 1_000_000;
pub(crate) const MIN_TASK_MEMORY: u64 = 1 << 20;

/// A job whose options have been checked. The log stores it as JSON, so its field names are a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobSpec {
    pub description: Description,
    /// The user's executable, its files and its archives.
    #[serde(rename = "shipments")]
    pub shipped_files: Vec<ShippedFile>,
    pub options: SubmitOptions,
}

/// Everything that the user chose for a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SubmitOptions {
    pub name: Option<String>,
    pub setup: JobConfig,
    pub csv: CsvOptions,
    pub table: TableOptions,
    pub env: BTreeMap<String, String>,
    /// Paths or patterns.
    pub inputs: Vec<String>,
    /// Refuse a folder inside an input folder, as Hadoop does.
    pub flat_inputs: bool,
    /// Read a file as often as the inputs name it, as Hadoop does.
    pub repeat_inputs: bool,
    pub split_bytes: Option<u64>,
    /// Unless `split_bytes` and `reducers` say otherwise, a small input is spread over about so many tasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<u32>,
    /// Only the splits with these indexes are mapped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_splits: Option<std::ops::Range<usize>>,
    pub output: String,
    pub reducers: Option<u32>,
    pub replicas: Option<u8>,
    pub overwrite: bool,
    pub incremental: bool,
    pub stage: Option<PipelineStage>,
    /// Set by a pipeline or a Python program. It has no effect on what the job does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<Workflow>,
    /// Set by the client, for a job that needs stamps and names files that it does not ship.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unshipped: Option<UnshippedFiles>,
    /// Set for an incremental script, so that a change to its reducer alone runs no map again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub map_side: Option<MapSide>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each_file: Option<EachFile>,
    /// Set for a job with input or output outside the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside: Option<OutsideOptions>,
    /// Set by the client, for a job that adds folders to a table of Parquet or CSV.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub existing_table: Option<ExistingTable>,
    pub skip_bad_records: u64,
    pub skip_bad_files: u64,
    pub task_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    pub no_backup_tasks: bool,
    pub max_attempts: Option<u32>,
    /// The slots that one task takes.
    pub cores: Option<u32>,
    /// The GPUs that one task has to itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    /// Tasks run only on nodes that have all of these.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub require: Labels,
    /// Of one owner's jobs, those with the highest go first. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// The most that all processes of one task may hold. Its node sets that much aside for it.
    pub memory_limit_bytes: Option<u64>,
    /// Takes the place of the setting `task-memory`.
    pub task_memory_bytes: Option<u64>,
}

impl SubmitOptions {
    /// Whether the job needs a hash of each file's content, to decide whether earlier work can be reused.
    pub fn needs_stamps(&self) -> bool {
        self.incremental || self.stage.is_some()
    }

    /// Whether the job replaces only the folders of its keys, and keeps the rest of an earlier output.
    pub fn keeps_other_folders(&self) -> bool {
        self.overwrite && self.setup.output.folders_by_key
    }

    /// The reason why this job may reuse no earlier work, if there is one.
    pub fn unseen_changes(&self) -> Option<&str> {
        if let Some(UnshippedFiles::Unseen(reason)) = &self.unshipped { Some(reason) } else { None }
    }

    /// Whether the maps do without the shipped file of this name.
    pub fn is_reducer_file(&self, name: &str) -> bool {
        self.map_side.as_ref().is_some_and(|side| side.reducer_files.iter().any(|file| file == name))
    }

    /// Under a memory limit, the engine's buffers leave half of it to the job's own code.
    pub fn effective_task_memory(&self, setting: u64) -> u64 {
        let most = self.memory_limit_bytes.map_or(u64::MAX, |limit| (limit / 2).max(MIN_TASK_MEMORY));
        self.task_memory_bytes.unwrap_or(setting.min(most))
    }

    /// What one task takes of its node. Without a limit, that is what the engine's buffers may come to.
    pub fn demand(&self, buffer_bytes: u64) -> Resources {
        Resources {
            cores: self.cores.unwrap_or(1).max(1),
            memory_bytes: self.memory_limit_bytes.unwrap_or(buffer_bytes),
            gpus: self.gpus.unwrap_or(0),
        }
    }

    pub fn effective_max_attempts(&self) -> u32 {
        self.max_attempts.unwrap_or(4).clamp(1, 100)
    }

    /// Skipping bad records needs a timeout, because a record that hangs a task can be found only if the task is ended.
    pub fn effective_task_timeout(&self) -> Option<Duration> {
        self.task_timeout.or((self.skip_bad_records > 0).then_some(Duration::from_secs(600)))
    }
}

/// Makes a job a stage of a pipeline: it is not run when nothing changed, and may replace its own earlier output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PipelineStage {
    /// Tells it from a stage of the same name in another pipeline.
    pub pipeline: String,
    pub name: String,
    pub force: bool,
}

/// What a script's maps depend on, where that is less than what the whole job depends on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MapSide {
    /// A hash of the job's commands and their settings, without the reducer.
    pub commands: u128,
    /// The names of the shipped files that only the reducer uses. Maps are not given them.
    pub reducer_files: Vec<String>,
    pub unshipped: Option<UnshippedFiles>,
}

/// What is known of the files that a job names but does not ship.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnshippedFiles {
    /// A hash of their paths and content.
    Hashed(String),
    /// They may have changed without being detected, for this reason.
    Unseen(String),
}

/// A file or an archive that is copied into the folder of every task, as with Hadoop's distributed cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShippedFile {
    pub name: String,
    pub packing: Packing,
    pub origin: ShippedFileOrigin,
}

impl ShippedFile {
    /// Identifies its content, given the stamp of the file that it came from. A package that is stored anew is the same.
    pub fn version(&self, stamp: u128) -> u128 {
        match self.packing {
            Packing::Package(digest) => u128::from_le_bytes(digest.0.as_bytes().as_chunks().0[0]),
            _ => stamp,
        }
    }
}

/// What a shipped file is, and so how a worker unpacks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packing {
    /// The job's own executable.
    Program,
    File,
    Tar(Option<Codec>),
    Zip,
    /// Only under `--local`; for a cluster the client makes a tar of it.
    Folder,
    /// A tar archive that a node unpacks once and keeps between jobs. Tasks may only read it.
    Package(PackageDigest),
}

/// The BLAKE3 hash of a package's archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PackageDigest(blake3::Hash);

impl PackageDigest {
    /// Blocks.
    pub fn of(archive: impl std::io::Read) -> std::io::Result<Self> {
        Ok(Self(blake3::Hasher::new().update_reader(archive)?.finalize()))
    }
}

impl From<PackageDigest> for String {
    fn from(digest: PackageDigest) -> Self {
        digest.0.to_string()
    }
}

impl TryFrom<String> for PackageDigest {
    type Error = blake3::HexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

/// Where a shipped file comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ShippedFileOrigin {
    /// From the submitter's machine, uploaded with its digest for a name.
    Upload { file_name: String },
    /// A file that is in the store already.
    Stored { path: String },
    /// Under `--local`, a file or a folder where it lies. The digest is of nothing unless the job needs stamps.
    Local { path: String, digest: String },
}

impl JobSpec {
    /// Parses the JSON that the log holds. Later releases read it too, so a new field needs a default.
    pub fn of(record: &chunkmill_mapreduce_state::JobRecord) -> Result<Self, UnreadableSpec> {
        serde_json::from_str(&record.plan.spec)
            .map_err(|error| UnreadableSpec { job: record.id, reason: error.to_string() })
    }

    pub fn name(&self) -> &str {
        self.options.name.as_deref().unwrap_or(&self.description.name)
    }

    pub fn keeps_map_outputs(&self, reducers: u32) -> bool {
        self.options.incremental && reducers > 0 && self.options.unseen_changes().is_none()
    }
}
