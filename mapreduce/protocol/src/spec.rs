//! A job as it is submitted: everything that the user chose, and what its program said of itself.

use std::collections::BTreeMap;
use std::time::Duration;

use chunkmill_dfs::MAX_REPLICAS;
use chunkmill_task::protocol::{Codec, CsvOptions, Description, JobConfig};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::resources::Resources;

const MAX_REDUCERS: u32 = 20_000;
pub const MAX_MAPS: u64 = 1_000_000;
pub const MAX_COUNTERS: usize = 1_000;
pub const MAX_INPUT_FILES: usize = 1_000_000;
const MIN_TASK_MEMORY: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobSpec {
    pub description: Description,
    /// The user's executable, its files and its archives.
    #[serde(rename = "shipments")]
    pub shipped_files: Vec<ShippedFile>,
    pub options: SubmitOptions,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SubmitOptions {
    pub name: Option<String>,
    pub setup: JobConfig,
    pub csv: CsvOptions,
    pub env: BTreeMap<String, String>,
    /// Paths or patterns.
    pub inputs: Vec<String>,
    /// Refuse a folder inside an input folder, as Hadoop does.
    pub flat_inputs: bool,
    /// Read a file as often as the inputs name it, as Hadoop does.
    pub repeat_inputs: bool,
    pub split_bytes: Option<u64>,
    pub output: String,
    pub reducers: Option<u32>,
    pub replicas: Option<u8>,
    pub overwrite: bool,
    pub incremental: bool,
    pub stage: Option<PipelineStage>,
    /// Set by the client, for a job that needs stamps and names files that it does not ship.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unshipped: Option<UnshippedFiles>,
    pub skip_bad_records: u64,
    pub skip_bad_files: u64,
    pub task_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    pub no_backup_tasks: bool,
    pub max_attempts: Option<u32>,
    /// The slots that one task takes.
    pub cores: Option<u32>,
    /// The most that all processes of one task may hold. Its node sets that much aside for it.
    pub memory_limit_bytes: Option<u64>,
    /// Takes the place of the setting `task-memory`.
    pub task_memory_bytes: Option<u64>,
}

impl SubmitOptions {
    pub fn check_limits(&self) -> Result<(), Error> {
        crate::limits::check_options(self)?;
        let breach = if self.inputs.is_empty() {
            "the job has no input; give --input".to_owned()
        } else if self.output.is_empty() {
            "the job has no output folder; give --output".to_owned()
        } else if let Some(reducers) = self.reducers.filter(|&reducers| reducers > MAX_REDUCERS) {
            format!("{reducers} reducers are too many; the limit is {MAX_REDUCERS}")
        } else if let Some(replicas) = self.replicas.filter(|replicas| !(1..=MAX_REPLICAS).contains(replicas)) {
            format!("a file cannot have {replicas} copies; ask for 1 to {MAX_REPLICAS}")
        } else if self.split_bytes == Some(0) {
            "a split cannot be empty; raise --split-size".to_owned()
        } else if self.task_memory_bytes.is_some_and(|bytes| bytes < MIN_TASK_MEMORY) {
            "a task needs at least 1MiB; raise --task-memory".to_owned()
        } else if self.memory_limit_bytes.is_some_and(|bytes| bytes < MIN_TASK_MEMORY) {
            "a task needs at least 1MiB; raise --memory".to_owned()
        } else if self.cores == Some(0) {
            "a task needs at least one core; raise --cores".to_owned()
        } else if let Some(key) = self.env.keys().find(|key| key.is_empty() || key.contains(['=', '\0'])) {
            format!("{key:?} cannot name an environment variable; write --env KEY=VALUE")
        } else if let Some((key, _)) = self.env.iter().find(|(_, value)| value.contains('\0')) {
            format!("the value of {key} holds a NUL character, which no environment variable can; leave it out")
        } else {
            return Ok(());
        };
        Err(Error::Usage(breach))
    }

    /// Whether the job must know its files' content, to tell whether earlier work can stand.
    pub fn needs_stamps(&self) -> bool {
        self.incremental || self.stage.is_some()
    }

    /// Why no earlier work can stand for this job, if that is so.
    pub fn unseen_changes(&self) -> Option<&str> {
        if let Some(UnshippedFiles::Unseen(reason)) = &self.unshipped { Some(reason) } else { None }
    }

    /// Under a memory limit, the engine's buffers leave half of it to the job's own code.
    pub fn effective_task_memory(&self, setting: u64) -> u64 {
        let room = self.memory_limit_bytes.map_or(u64::MAX, |limit| (limit / 2).max(MIN_TASK_MEMORY));
        self.task_memory_bytes.unwrap_or(setting.min(room))
    }

    /// What one task takes of its node. Without a limit, that is what the engine's buffers may come to.
    pub fn demand(&self, buffer_bytes: u64) -> Resources {
        Resources {
            cores: self.cores.unwrap_or(1).max(1),
            memory_bytes: self.memory_limit_bytes.unwrap_or(buffer_bytes),
        }
    }

    pub fn effective_max_attempts(&self) -> u32 {
        self.max_attempts.unwrap_or(4).clamp(1, 100)
    }

    /// A hang can only be blamed on a record if something ends it.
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

/// What is known of the files that a job names but does not ship.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnshippedFiles {
    /// A hash of their paths and content.
    Hashed(String),
    /// They may have changed unseen, for this reason.
    Unseen(String),
}

/// Something that every task finds in its folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShippedFile {
    pub name: String,
    pub packing: Packing,
    pub origin: ShippedFileOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packing {
    /// The job's own executable.
    Program,
    File,
    Tar(Option<Codec>),
    Zip,
    /// Only under `--local`; for a cluster the client makes a tar of it.
    Folder,
}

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
    /// Later releases read what this one has logged, so a new field needs a default.
    pub fn of(record: &chunkmill_mapreduce_state::JobRecord) -> Result<Self, Error> {
        serde_json::from_str(&record.plan.spec)
            .map_err(|error| Error::Refused(format!("the options of {} cannot be read: {error}", record.id)))
    }

    pub fn name(&self) -> &str {
        self.options.name.as_deref().unwrap_or(&self.description.name)
    }

    pub fn keeps_map_outputs(&self, reducers: u32) -> bool {
        self.options.incremental && reducers > 0 && self.options.unseen_changes().is_none()
    }

    /// Each shipment needs a name of its own in the task's folder.
    pub fn check_shipped_files(&self) -> Result<(), Error> {
        crate::limits::check_shipped_files(&self.shipped_files)?;
        let mut taken = std::collections::HashSet::new();
        for ShippedFile { name, packing, .. } in &self.shipped_files {
            if matches!(&name[..], "" | "." | "..") || name.contains(['/', '\0']) {
                return Err(Error::Usage(format!("cannot ship anything as {name:?}; choose a plain file name")));
            }
            if !taken.insert((name, *packing == Packing::Program)) {
                return Err(Error::Usage(format!("two shipped files are named {name}; rename one")));
            }
        }
        Ok(())
    }
}
